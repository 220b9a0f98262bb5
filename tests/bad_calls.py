"""Calls every function of the headers with a bad value for each argument and field in turn.

Every call starts from fresh objects and from arguments that succeed. Pass parts of functions' names
to sweep only those.
"""

import ctypes as c
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from multiprocessing.connection import Connection

from commands import BUILD, declared_functions
from skips import exit_status
from sweep.baselines import CUDA_ONLY, baseline
from sweep.calls import Call, last_message, library, live_handles
from sweep.changes import ANY, IMPOSSIBLE, REFUSED, Change, Changes
from sweep.declarations import FUNCTIONS, HANDLES, ctype, is_extensible
from sweep.world import World, destroyed

# The statuses that the headers say come with outputs.
FILLS_OUTPUTS = {"BUFFER_TOO_SMALL", "MISMATCH", "DOES_NOT_FIT", "BUDGET_EXHAUSTED"}
LONG_TIMEOUT = 60


@cache
def stale_handles() -> dict[str, int]:
    handles = {}
    for kind in HANDLES:
        world = World(cuda=False)
        handles[kind] = getattr(world, kind.removeprefix("tenon_"))
        world.close()
    return handles


def faults_of_success(call: Call) -> Iterator[str]:
    for name in call.handles():
        if call.output(name) is None or call.after[name] == call.before[name]:
            yield f"gave no {name}"
    for name, after in call.after.items():
        if is_extensible(it := call.function.parameters[name]):
            size = c.sizeof(ctype(it.element))
            if call.output(name)["struct_size"] != size or after[size:] != call.before[name][size:]:
                yield f"misstated or overran {name}"


def faults_of_failure(call: Call) -> Iterator[str]:
    if call.status in ("INTERNAL", "UNKNOWN"):
        yield "is a bug"
    for name, after in call.after.items():
        if name in call.handles():
            if call.output(name) is not None:
                yield f"left {name} set"
        elif name == "out_error":
            if last_message().encode() + b"\0" not in after:
                yield f"did not fill {name}"
        elif after != call.before[name] and call.status not in FILLS_OUTPUTS:
            yield f"wrote {name}"


def attempt(world: World, name: str, change: Change) -> list[str]:
    good = baseline(world, name)
    bad = change.apply(world, good, change.path)
    library.tenon_guid_parse(b"no message was set", (c.c_char * 16)())
    old_message, handles, destroys = last_message(), live_handles(), len(destroyed)
    call = world.call(name, bad)
    message = last_message()
    if call.status == "OK":
        faults = [*faults_of_success(call)]
    else:
        faults = [*faults_of_failure(call)]
        if message in ("", old_message):
            faults.append("set no message")
        if (handles, destroys) != (live_handles(), len(destroyed)):
            faults.append("changed the handles, or ran `destroy`")
        if world.call(name, good).status != "OK":
            faults.append(f"broke the next call: {last_message()}")
    if change.outcome not in (ANY, call.status, REFUSED if call.status != "OK" else ANY):
        faults.append(f"should be {change.outcome}")
    detail = "" if call.status == "OK" else f" ({message[:200]})"
    return [f"{call.status} {fault}{detail}" for fault in faults]


def sweep(name: str, cuda: bool, parent: Connection) -> bool:
    """Tries every bad value on one function, and returns whether that needed a device."""
    parent.send(("case", f"{name}, unchanged"))
    changes = Changes(FUNCTIONS[name], stale_handles())
    world = World(cuda)
    try:
        arguments = baseline(world, name)
        call = world.call(name, arguments)
        assert call.status == "OK", f"{call.status}: {last_message()}"
    finally:
        world.close()
    has_device = "device" in vars(world)
    for change in changes.of_call(arguments):
        where = ".".join(map(str, change.path))
        parent.send(("case", f"{name}{' on CUDA' * cuda}, {where} {change.title}"))
        world = World(cuda)
        faults = attempt(world, name, change)
        world.close()
        for fault in faults + ["leaked a handle"] * (live_handles() > 0):
            parent.send(("fault", fault))
    return has_device


def work(names: list[str], parent: Connection) -> None:
    # These limits keep a size that is wrongly accepted from filling the machine.
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
    c.CDLL(str(BUILD / "stand-in/libcuda.so.1"))
    for name in names:
        parent.send(("function", name))
        try:
            if FUNCTIONS[name].result.base != "tenon_status":
                takes = FUNCTIONS[name].parameters
                for number in 0, *IMPOSSIBLE[32]:
                    call = World(cuda=False).call(name, dict.fromkeys(takes, number))
                    assert call.result is not None, "gave NULL"
            elif name.endswith(CUDA_ONLY) or sweep(name, False, parent):
                sweep(name, True, parent)
        except AssertionError as error:
            lacks_libfabric = "needs libfabric" in str(error)
            parent.send(("skip" if lacks_libfabric else "fault", str(error)))


def supervise(names: list[str]) -> tuple[int, list[str], list[tuple[str, str]]]:
    """Sweeps in a child, and after a crash or a hang goes on from the next function in another."""
    cases, faults, skips = 0, [], []
    while names:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=(names, sender))
        child.start()
        sender.close()
        case = "the start"
        try:
            while receiver.poll(LONG_TIMEOUT):
                kind, text = receiver.recv()
                if kind == "function":
                    names, case = names[1:], text
                elif kind == "case":
                    cases, case = cases + 1, text
                elif kind == "skip":
                    skips.append((case, text))
                else:
                    faults.append(f"{case}: {text}")
            child.kill()
        except EOFError:
            pass
        child.join()
        if child.exitcode != 0:
            faults.append(f"{case}: crashed or hung, with exit code {child.exitcode}")
            if case == "the start":
                break
    return cases, faults, skips


def main() -> int:
    assert FUNCTIONS.keys() == declared_functions(), "the compiler sees other functions"
    names = [name for name in FUNCTIONS if any(part in name for part in sys.argv[1:] or [""])]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        cases, faults, skips = supervise(names)
    if not names:
        skips.append((sys.argv[0], f"no function's name contains any of {sys.argv[1:]}"))
    print(*faults, f"{len(names)} functions, {cases} cases, {len(faults)} faults", sep="\n")
    return exit_status(bool(faults), skips)


if __name__ == "__main__":
    sys.exit(main())
