"""Runs the fabric's C suite over RDMA: libfabric's `verbs` provider on Soft-RoCE, in a guest."""

import argparse
import shlex
import sys
from pathlib import Path

from guest import Guest, ctest_script

GUEST = Guest(
    name="guest-verbs",
    architecture="amd64",
    packages=("cmake", "libfabric1", "python3", "iproute2", "ibverbs-providers"),
    kernel="linux-image-amd64",
    # The kernel would report each registration that a test expects to fail.
    kernel_options="loglevel=3",
    modules=("dummy", "crc32_generic", "rdma_rxe", "rdma_ucm"),
)
HOURS = 3

# The address is one that is reserved for examples, on an interface that leads nowhere.
SCRIPT = """
export TENON_TEST_ADDRESS=192.0.2.1 TENON_TEST_PROVIDER=verbs
ip link add nowhere type dummy
ip address add $TENON_TEST_ADDRESS/24 dev nowhere
ip link set nowhere mtu 4200 up
rdma link add soft0 type rxe netdev nowhere
echo "Linux $(uname -r), with $(rdma link show)"

{build}/bin/tenon doctor >/run/doctor
grep '^libfabric .* with .*verbs' /run/doctor || {{ cat /run/doctor; exit 1; }}

export TENON_TEST_SEEDS=1 TENON_TEST_KILLS=10
{ctest}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default="fabric", help="a pattern for the start of tests' names")
    arguments = parser.parse_args()

    build = arguments.build.resolve()
    script = SCRIPT.format(
        build=shlex.quote(str(build)),
        ctest=ctest_script(build, arguments.only),
    )
    if GUEST.run(script, HOURS * 3600) != 0:
        sys.exit("The check failed.")


if __name__ == "__main__":
    main()
