"""Plans with OmniMalloc's SuperMalloc, and prints the CPU seconds of the search alone.

Usage: omnimalloc_peer.py INPUT.csv OUTPUT.csv SECONDS CAPACITY

A capacity of 0 asks for the smallest plan. The status is 3 if no plan fits the capacity in time.
"""

import csv
import sys
import time
from collections.abc import Sequence
from typing import Any

from omnimalloc import Allocation, _cpp
from omnimalloc.allocators.supermalloc import DEFAULT_HEURISTICS, SupermallocAllocator

# With fewer threads than heuristics, the last would not start until another had ended.
THREADS = len(DEFAULT_HEURISTICS)
NO_PLAN = 3


def fit(buffers: Sequence[Any], seconds: float, capacity: int) -> Any:
    """The allocator's class takes no capacity, but the search behind it does."""
    whole = _cpp.Partition.from_allocations(buffers)
    bound = capacity + 1
    orders = [whole.reorder("".join(keys)).with_bound(bound) for keys in DEFAULT_HEURISTICS]
    prunings = "canonical", "dominance", "floor_inference", "monotonic_floor", "decompose"
    return _cpp.try_solve_many(
        orders, bound, None, **dict.fromkeys(prunings, True), timeout=seconds, num_threads=THREADS
    )


def main(source: str, destination: str, seconds: float, capacity: int) -> None:
    with open(source, newline="") as file:
        header, *rows = csv.reader(file)
    buffers = tuple(
        Allocation(id=int(name), start=int(lower), end=int(upper), size=int(size))
        for name, lower, upper, size in rows
        if int(size) and lower != upper
    )
    start = time.process_time()
    if capacity:
        plan = fit(buffers, seconds, capacity)
    else:
        plan = SupermallocAllocator(seconds, num_threads=THREADS).solve(buffers)
    print(time.process_time() - start)
    if plan is None:
        sys.exit(NO_PLAN)
    offsets = {buffer.id: buffer.offset for buffer in plan.allocations}
    with open(destination, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*header, "offset"])
        writer.writerows([*row, offsets.get(int(row[0]), 0)] for row in rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))
