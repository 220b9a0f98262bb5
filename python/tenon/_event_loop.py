"""Lets asyncio's tasks wait for transfers, with one descriptor for each loop and no thread."""

import asyncio

from ._id_queue import IdQueue

_watchers: dict[asyncio.AbstractEventLoop, "_Watcher"] = {}


class _Watcher(IdQueue[asyncio.Future[None]]):
    """Exists while some task of its loop waits for a transfer."""

    waiter_count = 0

    def wake_waiters(self) -> None:
        for ended in self._collect(0):
            if not ended.cancelled():
                ended.set_result(None)


async def until_ended(transfer: int | None) -> None:
    loop = asyncio.get_running_loop()
    watcher = _watchers.get(loop)
    if watcher is None:
        watcher = _Watcher()
        loop.add_reader(watcher.fileno(), watcher.wake_waiters)
        _watchers[loop] = watcher
    watcher.waiter_count += 1
    try:
        ended = loop.create_future()
        watcher._add(transfer, ended)
        await ended
    finally:
        watcher.waiter_count -= 1
        if watcher.waiter_count == 0:
            loop.remove_reader(_watchers.pop(loop).fileno())
            watcher.close()
