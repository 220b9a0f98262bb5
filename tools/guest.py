"""Boots a Debian guest under QEMU's emulation, and runs a shell script in it as root.

The guest has no network but its loopback. It sees the checkout at the host's path, read-only, and
whatever it writes ends with it. QEMU, the kernel and the guest's files are fetched to build/tools.
"""

import lzma
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
STATUS_LINE = "The script ended with status "

# For each of Debian's architectures: QEMU's package and program, its options, and the console.
MACHINES = {
    "arm64": ("qemu-system-arm", "qemu-system-aarch64", "-M virt -cpu neoverse-n1", "ttyAMA0"),
    "amd64": ("qemu-system-x86", "qemu-system-x86_64", "-cpu max -vga none", "ttyS0"),
}

INIT = f"""#!/busybox sh
/busybox mkdir -p /applets /debian /usr /proc /sys /dev /run /tmp
/busybox --install -s /applets
export PATH=/usr/sbin:/usr/bin:/applets
trap 'echo "{STATUS_LINE}$?"; /busybox reboot -f' EXIT
set -e
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
for folder in /dev/shm /run /tmp; do mount -t tmpfs tmpfs $folder; done
for module in /modules/*; do insmod $module; done
share() {{
    mkdir -p "$2"
    mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 $1 "$2"
}}
share host-root /debian
share checkout "$(cat /folder)"
cp -a /debian/etc /
mount --bind /debian/usr /usr
for folder in bin sbin lib lib64; do ln -s usr/$folder /$folder; done
echo root:x:0:0::/tmp:/bin/sh >/etc/passwd
echo 127.0.0.1 localhost >/etc/hosts
hostname localhost
ip link set lo up
# The kernel's own limit is too low for the test that overruns a listener's backlog.
ulimit -H -n 65536
cd "$(cat /folder)"
# A pipe, so that programs do not take the console for a terminal.
set -o pipefail
sh -e /script </dev/null 2>&1 | cat
"""


@dataclass(frozen=True)
class Guest:
    name: str
    """Names the folder of its files, which guests with the same packages can share."""
    architecture: str
    packages: tuple[str, ...]
    kernel: str
    """The kernel's package."""
    kernel_release: str = "trixie"
    kernel_options: str = ""
    modules: tuple[str, ...] = ()

    def run(self, script: str, seconds: int) -> int:
        """Prints the script's output and returns its status. The guest is ended after `seconds`."""
        root = debian_root(self.name, self.architecture, "busybox-static", "dash", *self.packages)
        kernel = debian_root(
            "--release",
            self.kernel_release,
            f"{self.kernel}-{self.kernel_release}",
            self.architecture,
            self.kernel,
        )
        (image,) = kernel.glob("boot/vmlinuz-*")
        package, program, machine, console = MACHINES[self.architecture]
        with tempfile.NamedTemporaryFile(prefix="tenon-guest-") as initrd:
            files = {
                "init": INIT.encode(),
                "script": script.encode(),
                "folder": bytes(CHECKOUT),
                "busybox": (root / "usr/bin/busybox").read_bytes(),
            }
            wanted = ["virtio_pci", "9pnet_virtio", "9p", *self.modules]
            for index, module in enumerate(modules_in_order(kernel, wanted)):
                files[f"modules/{index:03}.ko"] = module
            initrd.write(cpio_archive(files))
            initrd.flush()
            options = f"console={console} quiet panic=-1 mitigations=off {self.kernel_options}"
            command = [
                *["timeout", "--foreground", str(seconds), *qemu(package, program)],
                *shlex.split(f"{machine} -accel tcg -smp 2 -m 6G -nic none -no-reboot"),
                *shlex.split("-display none -monitor none -serial stdio"),
                *["-kernel", str(image), "-initrd", initrd.name, "-append", options],
                *shared_folder("host-root", root),
                *shared_folder("checkout", CHECKOUT),
            ]
            return script_status(command)


def ctest_script(build: Path, pattern: str) -> str:
    """Shell commands that run the build's tests whose names start with `pattern`, skipping none."""
    include = shlex.quote(f'subdirs("{build.resolve()}")')
    options = "--output-on-failure --no-tests=error --timeout 1800 --parallel 2"
    # ctest writes beside its file, and the build's own folder is read-only.
    return f"""mkdir /run/tests
echo {include} >/run/tests/CTestTestfile.cmake
export TENON_TEST_NO_SKIPS=1
ctest --test-dir /run/tests {options} --tests-regex {shlex.quote(f"^{pattern}")}"""


def debian_root(*arguments: str) -> Path:
    tool = CHECKOUT / "tools/debian-root"
    return Path(subprocess.check_output([tool, *arguments], text=True).strip())


def qemu(package: str, program: str) -> list[str]:
    """The command that starts QEMU on the libraries that were unpacked with it."""
    usr = debian_root(package, "amd64", package) / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return [
        *["env", f"QEMU_MODULE_DIR={libraries}/qemu", f"{libraries}/ld-linux-x86-64.so.2"],
        *["--library-path", str(libraries), f"{usr}/bin/{program}"],
        *["-L", f"{usr}/share/qemu", "-L", f"{usr}/share/seabios"],
    ]


def shared_folder(tag: str, folder: Path) -> list[str]:
    path = str(folder).replace(",", ",,")
    options = "security_model=none,readonly=on,multidevs=remap"
    return ["-virtfs", f"local,path={path},mount_tag={tag},{options}"]


def modules_in_order(kernel: Path, wanted: list[str]) -> list[bytes]:
    """The wanted modules that are not built in, each after those that it depends on."""
    (folder,) = kernel.glob("usr/lib/modules/*")

    def name_of(file: Path) -> str:
        return file.name.split(".")[0].replace("-", "_")

    files = {name_of(file): file for file in folder.rglob("*.ko*")}
    built_in = {name_of(Path(line)) for line in (folder / "modules.builtin").read_text().split()}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name in built_in:
            return
        module = files[name].read_bytes()
        if files[name].suffix == ".xz":
            module = lzma.decompress(module)
        for needed in re.findall(rb"\0depends=([^\0]+)", module):
            for other in needed.decode().split(","):
                add(other.replace("-", "_"))
        ordered[name] = module

    for name in wanted:
        add(name)
    return list(ordered.values())


def cpio_archive(files: dict[str, bytes]) -> bytes:
    """An initial file system in the kernel's "newc" format. Every file is executable."""
    folders = sorted({str(Path(name).parent) for name in files} - {"."})
    entries = [(name, 0o40755, b"") for name in folders]
    entries += [(name, 0o100755, data) for name, data in files.items()]
    archive = bytearray()
    for inode, (name, mode, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = [inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)


def script_status(command: list[str]) -> int:
    status = None
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as emulator:
        assert emulator.stdout
        for line in emulator.stdout:
            if found := re.search(STATUS_LINE + r"(\d+)", line):
                status = int(found[1])
            elif status is None:
                print(line, end="", flush=True)
    if status is None:
        sys.exit("The guest crashed or ran out of time before its script ended.")
    return status
