"""Runs an aarch64 build's C suite in emulated guests, with pages of 16 KiB and of 4 KiB."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from guest import Guest, ctest_script

LARGE_PAGES = Guest(
    name="guest-arm64",
    architecture="arm64",
    packages=("cmake", "libfabric1", "python3"),
    kernel="linux-image-arm64-16k",
)
# Debian 12's kernel, because later ones lack the memory controller of cgroup v1.
SMALL_PAGES = replace(LARGE_PAGES, kernel="linux-image-arm64", kernel_release="bookworm")
GUESTS = {16: LARGE_PAGES, 4: SMALL_PAGES}

# What runs with 4 KiB pages, unless more is asked for.
SAMPLE = [
    "alloc.(arena|pool_footprint|source|weight_cache)",
    "device.(buffer|pool)",
    "fabric.(copy|local_memory)",
    "faults.panic",
    "process.fork",
    "region.(arrays|channel|latest|wait)",
    "sandbox.cgroups",
    "table.sharing",
]
HOURS = 3

# Each mounts one version of the memory controller, and sets `cgroups` to its folder.
CGROUPS = {
    16: """cgroups=/sys/fs/cgroup
mount -t cgroup2 cgroup2 $cgroups
echo +memory >$cgroups/cgroup.subtree_control""",
    4: """cgroups=/sys/fs/cgroup/memory
mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir $cgroups
mount -t cgroup -o memory memory $cgroups""",
}

SCRIPT = """
page=$(awk '/^KernelPageSize/ {{ print $2; exit }}' /proc/self/smaps)
echo "Linux $(uname -r) on $(uname -m), with pages of $page KiB"
[ "$(uname -m) $page" = "aarch64 {page}" ]

{cgroups}
export TENON_TEST_CGROUP=$cgroups

export PYTHONPYCACHEPREFIX=/run/python
# An emulator is a hundred times slower at the changes of mapping that these repeat.
export TENON_TEST_SEEDS=4 TENON_TEST_KILLS=10
{ctest}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", help="a pattern for the start of the tests' names")
    parser.add_argument("--pages", type=int, choices=GUESTS, help="use only this guest")
    parser.add_argument("--all", action="store_true", help="run all tests with 4 KiB pages too")
    arguments = parser.parse_args()

    failed = []
    for page in [arguments.pages] if arguments.pages else GUESTS:
        usual = "" if arguments.all or page == 16 else f"({'|'.join(SAMPLE)})$"
        script = SCRIPT.format(
            page=page,
            cgroups=CGROUPS[page],
            ctest=ctest_script(arguments.build, arguments.only or usual),
        )
        if GUESTS[page].run(script, HOURS * 3600) != 0:
            failed.append(f"{page} KiB")
    if failed:
        sys.exit(f"The check failed with pages of {' and '.join(failed)}.")


if __name__ == "__main__":
    main()
