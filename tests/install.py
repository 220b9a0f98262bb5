"""A user's program builds and runs in each way that docs/building.md offers."""

import json
import os
import platform
import shlex
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from commands import (
    BUILD,
    CC,
    CMAKE,
    SOURCE,
    declared_functions,
    defined_symbols,
    dynamic_section,
    needs_beyond_the_c_runtime,
    run,
)
from manual.pages import snippets
from skips import run_unittests

VERSION = os.environ["TENON_VERSION"]
CARGO = Path(os.environ["CARGO"])
PROFILE = os.environ["TENON_CARGO_PROFILE"]


def first_block(page, language):
    return next(each.runnable for each in snippets(language) if each.page == SOURCE / page)


class Consumer(unittest.TestCase):
    def setUp(self):
        # The space in the name breaks any command that leaves a path unquoted.
        self.scratch = Path(tempfile.mkdtemp(prefix="tenon test-"))
        self.addCleanup(shutil.rmtree, self.scratch)
        self.consumer = shutil.copytree(SOURCE / "tests/consumer", self.scratch / "consumer")
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.scratch)

    def require(self, program):
        if not shutil.which(program):
            self.skipTest(f"{program} is not installed")

    def assert_runs(self, program, *, shared, **environment):
        self.assertEqual("libtenon" in dynamic_section(program), shared)
        self.assertEqual(run(program, **environment), f"{VERSION}\n")

    def compile(self, *options):
        run(CC, self.consumer / "main.c", "-o", self.scratch / "program", *options)
        return self.scratch / "program"

    def assert_cmake_builds(self, *options):
        build = self.scratch / "build"
        run(CMAKE, "-S", self.consumer, "-B", build, *options)
        run(CMAKE, "--build", build)
        self.assert_runs(build / "shared", shared=True)
        self.assert_runs(build / "static", shared=False)
        self.assert_runs(build / "cpp", shared=True)

    def assert_readme_runs(self, prefix):
        """Builds the README's program with the README's CMake lines, and runs it."""
        project = self.scratch / "readme"
        project.mkdir()
        (project / "engine.c").write_text(first_block("README.md", "c"))
        start = "cmake_minimum_required(VERSION 3.22)\nproject(engine C)\n"
        (project / "CMakeLists.txt").write_text(start + first_block("README.md", "cmake"))
        run(CMAKE, "-S", project, "-B", project / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
        run(CMAKE, "--build", project / "out")
        self.assertIn(str(prefix), dynamic_section(project / "out/engine"))
        run(project / "out/engine")

    def assert_self_contained(self, library):
        exported = {name.split("@")[0] for name in defined_symbols(library, "--dynamic")}
        self.assertEqual(exported, declared_functions())
        self.assertEqual(needs_beyond_the_c_runtime(library), [])
        self.assertIn("NODELETE", dynamic_section(library))

    def assert_tool_plans(self, tool):
        self.assertEqual(needs_beyond_the_c_runtime(tool), [])
        self.assertIn(VERSION, run(tool, "--version"))
        problem = "id,lower,upper,size\na,0,2,4096\nb,1,3,1024\nc,2,4,4096\n"
        self.assertEqual(json.loads(run(tool, "plan", "-", "--json", input=problem))["size"], 5120)

    def assert_pip_installs(self, requirement, **environment):
        venv = self.scratch / "venv"
        run(sys.executable, "-m", "venv", venv)
        python = venv / "bin/python"
        run(python, "-I", "-m", "pip", "install", "--no-compile", requirement, **environment)
        (library,) = venv.glob("lib/*/site-packages/tenon/libtenon.so")
        self.assert_self_contained(library)
        self.assertIn("soname: [libtenon.so.1]", dynamic_section(library))
        for typing in "py.typed", "_native.pyi":
            self.assertTrue(library.with_name(typing).exists())
        (module,) = library.parent.glob("_native*.so")
        self.assertEqual(defined_symbols(module, "--dynamic"), {"PyInit__native"})
        self.assertEqual(needs_beyond_the_c_runtime(module), [])
        output = run("env", "-u", "TENON_LIBRARY", python, "-I", self.consumer / "main.py")
        self.assertEqual(output.splitlines(), [VERSION, str(library.resolve())])
        # The README sends a Python user to this program.
        Path("first.py").write_text(first_block("docs/python.md", "python"))
        run("env", "-u", "TENON_LIBRARY", python, "-I", "first.py")


class MovedPrefix(Consumer):
    def setUp(self):
        super().setUp()
        self.prefix = self.scratch / "moved"
        run(CMAKE, "--install", BUILD, "--prefix", self.scratch / "installed")
        (self.scratch / "installed").rename(self.prefix)
        (self.archive,) = self.prefix.rglob("libtenon.a")
        self.static = ["-I", self.prefix / "include", self.archive]

    def test_find_package(self):
        self.assert_cmake_builds(f"-DCMAKE_PREFIX_PATH={self.prefix}", "-DWANTED_VERSION=1.0")

    def test_the_readmes_program(self):
        self.assert_readme_runs(self.prefix)

    def test_find_package_refuses_another_major_version(self):
        with self.assertRaisesRegex(AssertionError, f"version: {VERSION}"):
            self.assert_cmake_builds(f"-DCMAKE_PREFIX_PATH={self.prefix}", "-DWANTED_VERSION=2")

    def test_pkg_config(self):
        self.require("pkg-config")
        lib = self.archive.parent

        def query(*options):
            path = str(lib / "pkgconfig")
            return shlex.split(run("pkg-config", *options, "tenon", PKG_CONFIG_PATH=path))

        self.assertEqual(query("--modversion"), [VERSION])
        program = self.compile(*query("--cflags", "--libs"))
        self.assert_runs(program, shared=True, LD_LIBRARY_PATH=str(lib))
        flags = query("--cflags", "--libs", "--static")
        flags[flags.index("-ltenon")] = "-l:libtenon.a"
        self.assert_runs(self.compile(*flags), shared=False)

    def test_no_description_names_the_source_or_build_folder(self):
        files = [*self.prefix.rglob("*.cmake"), *self.prefix.rglob("*.pc")]
        self.assertEqual({file.suffix for file in files}, {".cmake", ".pc"})
        for file in files:
            self.assertNotIn(f"{SOURCE}/", file.read_text())
            self.assertNotIn(f"{BUILD}/", file.read_text())

    def test_static_library_links_beside_another_rust_archive(self):
        other = self.scratch / "libother.a"
        rustc = [CARGO.with_name("rustc"), "--crate-type=staticlib", "--edition=2024"]
        for optimisation in ([], ["-O", "-Clto"]):
            run(*rustc, *optimisation, self.consumer / "other.rs", "-o", other)
            for archives in ([*self.static, other], [other, *self.static]):
                with self.subTest(optimisation=optimisation, archives=archives):
                    program = self.compile(
                        "-DWITH_OTHER_RUST", *archives, "-pthread", "-ldl", "-lm"
                    )
                    self.assert_runs(program, shared=False)

    def test_static_library_goes_into_a_plug_in_without_being_exported(self):
        plug_in = self.compile("-shared", "-fPIC", *self.static, "-Wl,--exclude-libs,libtenon.a")
        self.assertEqual(defined_symbols(plug_in, "--dynamic"), {"main"})


class FromGit(Consumer):
    """Each of these compiles the library afresh, from a repository of the working tree."""

    def setUp(self):
        super().setUp()
        self.require("git")
        self.repository = self.scratch / "tenon"
        ignore = shutil.ignore_patterns("build", "target", ".git")
        shutil.copytree(SOURCE, self.repository, symlinks=True, ignore=ignore)
        # A user's own settings may ask for signatures or run hooks.
        plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Snapshot"]):
            run(*git, *step, cwd=self.repository, **plain)
        self.url = self.repository.as_uri()

    def assert_no_crate_of_the_tool(self, folder):
        self.assertTrue(list(folder.rglob("liblibc-*.rlib")))
        self.assertEqual(list(folder.rglob("libclap-*")), [])

    def test_fetch_content(self):
        # The README's program joins this project, so that the library is compiled only once.
        (self.consumer / "engine.c").write_text(first_block("README.md", "c"))
        _find_package, *targets = first_block("README.md", "cmake").splitlines(keepends=True)
        with open(self.consumer / "CMakeLists.txt", "a") as project:
            project.write("set_source_files_properties(engine.c PROPERTIES LANGUAGE CXX)\n")
            project.writelines(targets)
        self.assert_cmake_builds(f"-DREPOSITORY={self.url}", f"-DTENON_CARGO_PROFILE={PROFILE}")
        run(self.scratch / "build/engine")
        self.assert_no_crate_of_the_tool(self.scratch / "build")

    def test_pip_install(self):
        self.assert_pip_installs(
            f"git+{self.url}", SKBUILD_CMAKE_DEFINE=f"TENON_CARGO_PROFILE={PROFILE}"
        )

    def test_cargo_install(self):
        # The build's own folder already holds the tool's crates.
        options = ["--profile", PROFILE, "--target-dir", os.environ["TENON_CARGO_TARGET_DIR"]]
        run(
            CARGO,
            "install",
            "--locked",
            "--git",
            self.url,
            "tenon",
            "--root",
            self.scratch,
            *options,
        )
        self.assert_tool_plans(self.scratch / "bin/tenon")

    def test_cargo_build(self):
        target = self.scratch / "target"
        options = ["--locked", "--profile", PROFILE, "--target-dir", target]
        run(CARGO, "build", "--no-default-features", *options, cwd=self.repository)
        self.assert_no_crate_of_the_tool(target)
        (library,) = target.glob("*/libtenon.so")
        self.assert_self_contained(library)
        program = self.compile("-I", self.repository / "include", "-L", library.parent, "-ltenon")
        self.assert_runs(program, shared=True, LD_LIBRARY_PATH=str(library.parent))


class Packages(Consumer):
    """What `make package` wrote."""

    def package(self, pattern):
        (package,) = (BUILD / "dist").glob(pattern)
        return package

    def assert_usable(self, prefix):
        (library,) = prefix.rglob("libtenon.so")
        self.assert_self_contained(library)
        self.assert_cmake_builds(f"-DCMAKE_PREFIX_PATH={prefix}")
        self.assert_readme_runs(prefix)
        self.assert_tool_plans(prefix / "bin/tenon")

    def test_tarball(self):
        tarball = self.package(f"tenon-{VERSION}-linux-{platform.machine()}.tar.gz")
        run("tar", "-xf", tarball)
        unpacked = self.scratch / tarball.name.removesuffix(".tar.gz")
        self.assert_usable(unpacked.rename(self.scratch / "moved"))

    def test_debian_package(self):
        self.require("dpkg-shlibdeps")
        package = self.package(f"tenon_{VERSION}_*.deb")
        depends = run("dpkg-deb", "--field", package, "Depends").split(",")
        self.assertEqual({entry.split()[0] for entry in depends}, {"libc6", "libgcc-s1"})
        run("dpkg-deb", "--extract", package, self.scratch / "root")
        self.assert_usable(self.scratch / "root/usr")

    def test_wheel(self):
        self.assert_pip_installs(self.package(f"tenon-{VERSION}-cp310-abi3-manylinux_2_28_*.whl"))


if __name__ == "__main__":
    run_unittests(verbosity=2)
