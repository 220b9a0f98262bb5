"""What the Python benchmarks share: interleaved medians, and the rows of build/bench.csv."""

import statistics
from collections.abc import Callable, Mapping

Case = Callable[[], float]
"""Does the work once and gives its cost. It reads the clock itself, to leave set-up out."""


def medians(cases: Mapping[str, Case], rounds: int) -> dict[str, float]:
    """Runs each case once to warm it, then all in turn, so that a busy machine slows all alike."""
    costs = [[case() for case in cases.values()] for _ in range(1 + rounds)]
    return dict(zip(cases, map(statistics.median, zip(*costs[1:], strict=True)), strict=True))


def print_against_best(name: str, tenon: float, peers: Mapping[str, float], unit: str) -> None:
    best = min(peers, key=peers.__getitem__)
    print_row(name, tenon, peers[best], best, unit)


def print_row(name: str, tenon: float, peer: float, peer_name: str, unit: str) -> None:
    print(f"python.{name},{tenon:.4g},{peer:.4g},{peer_name},{unit}", flush=True)
