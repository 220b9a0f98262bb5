"""Runs benchmark programs, gathers the CSV rows that they print, and shows them as a table.

Usage: bench.py OUT.csv PROGRAM... -- [ARGUMENT...]
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = ["name", "tenon", "peer", "peer_name", "unit"]
# These begin the name of a peer that is no rival, as in benches/support/bench.h.
NO_RIVAL = ("scaling: ", "bound: ")


def measure(program: str, arguments: list[str], skipped: list[str]) -> list[list[str]]:
    """Adds to `skipped` each line in which the program says that it lacks something."""
    if not Path(program).is_file():
        sys.exit(f"There is no benchmark {program}.")
    print(f"Running {program}", file=sys.stderr)
    with tempfile.TemporaryFile("w+") as output:
        command = [program, *arguments]
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr or ():
                sys.stderr.write(line)
                if line.startswith("skipped: ") and line not in skipped:
                    skipped.append(line)
        output.seek(0)
        lines = output.readlines()
    if run.returncode != 0:
        sys.exit(f"{program} failed with status {run.returncode}.")
    rows = [row for row in csv.reader(lines) if row and row != COLUMNS]
    for row in rows:
        if len(row) != len(COLUMNS):
            sys.exit(f"{program} printed {','.join(row)!r}, which is not {','.join(COLUMNS)}.")
    return rows


def print_table(title: str, rows: list[list[str]]) -> None:
    if not rows:
        return
    print(f"\n{title}")
    table = [["name", "tenon", "peer", "ratio", "peer name", "unit"]]
    for name, tenon, peer, peer_name, unit in rows:
        ratio = f"{float(tenon) / float(peer):.2f}" if peer and float(peer) else "-"
        table.append([name, tenon, peer or "-", ratio, peer_name, unit])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, "<>>><<", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def main(output: str, *rest: str) -> None:
    split = rest.index("--")
    programs, arguments = rest[:split], list(rest[split + 1 :])
    # A run that fails must not leave an earlier run's figures behind.
    Path(output).unlink(missing_ok=True)
    skipped: list[str] = []
    rows = [row for program in programs for row in measure(program, arguments, skipped)]
    if not rows:
        sys.exit("Nothing was measured.")
    with open(output, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])
    rivalled = [row for row in rows if row[3] and not row[3].startswith(NO_RIVAL)]
    print_table("Against the strongest peer", rivalled)
    others = [row for row in rows if row not in rivalled]
    print_table("Against Tenon itself, a lower bound or nothing", others)
    print(f"\nFigures are costs: lower is better. Written to {output}.")
    if skipped:
        print("\nThis run is incomplete, so a row may lack its strongest peer:")
        print(*skipped, sep="", end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
