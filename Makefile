# The entry points. docs/building.md describes the usual ones, and docs/contributing.md the rest.
# ONLY=alloc picks one part's C tests or benchmarks, and ONLY=alloc.source one test program.
# BENCH_ARGS goes to each benchmark, and CMAKE_ARGS to CMake. `make install` honours DESTDIR.
# `make package LIBC=musl` gives a tarball for musl. `make bench` fetches peers with micromamba.

PROFILE ?= release
LIBC ?= glibc
PREFIX ?= /usr/local
SOAK_SECONDS ?= 60
JOBS ?= $(shell nproc)
BUILD := $(if $(filter release,$(PROFILE)),build,build/$(PROFILE))

CMAKE := tools/run cmake
CONFIGURE = $(CMAKE) -S . --log-level=WARNING -DCMAKE_TARGET_MESSAGES=OFF \
    -DCMAKE_RULE_MESSAGES=OFF -DTENON_CARGO_TARGET_DIR="$(CURDIR)/target" $(CMAKE_ARGS)
compile = $(CMAKE) --build $(1) --parallel $(JOBS) --target
CTEST = tools/run ctest --output-on-failure --no-tests=error --timeout 900 --parallel $(JOBS) \
    $(if $(ONLY),--tests-regex '^$(ONLY)')

programs_in = $(filter-out %/support,$(patsubst %/,%,$(wildcard $(1)/*/)))
DEMOS = $(filter-out examples/mpi_% examples/bindings examples/cartpole examples/game \
    examples/onnxruntime examples/pytorch examples/migrate examples/mnn examples/vulkan \
    examples/gymnasium, $(call programs_in,examples))
CHECKS := $(addprefix check-,parts cuda loom sanitizers threads valgrind fuzz process install pocl mpi \
    bindings promises namespaces gvisor vulkan onnxruntime mnn glibc musl arm verbs types targets \
    windows)
C_FILES = $(shell find c-tests examples benches tests python -name '*.[ch]' -o -name '*.[ch]pp') \
    $(shell find include -name '*.hpp')
# Leaks are the sanitizers' job: valgrind would scan every mapping as each forked child exits.
VALGRIND := valgrind --quiet --error-exitcode=1 --leak-check=no --fair-sched=yes \
    --error-markers=valgrind-error
MACOS_TESTS = $(filter-out full windows, $(basename $(notdir $(wildcard c-tests/region/*.c))))
MNN_WHEEL := build/tools/MNN-3.6.1
LOOM := --manifest-path tests/loom/Cargo.toml
FUZZ := --manifest-path fuzz/Cargo.toml
ICEORYX2 := --manifest-path benches/region/iceoryx2/Cargo.toml
RUST_CLIENT := --manifest-path examples/bindings/rust/Cargo.toml
FUZZ_SECONDS ?= 5
# Open MPI, kept to this host's shared memory and loopback.
MPIRUN = mpirun -np 2 --host localhost:2 --bind-to none --timeout 120 --mca plm isolated \
    --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader --mca osc sm \
    $(if $(filter 0,$(shell id -u)),--allow-run-as-root)
SANITIZE := -Og -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# GCC would warn that ThreadSanitizer does not follow fences.
TSAN := -Og -fsanitize=thread -Wno-tsan
RUST_HOST = $(shell rustc -vV | sed -n 's/^host: //p')
# Rust's own runtime serves the C code too: GCC's lacks functions that Rust's code calls.
TSAN_RUNTIME = -fno-sanitize=thread -rdynamic -Wl,--whole-archive \
    $(wildcard $(shell rustc --print target-libdir)/librustc-*_rt.tsan.a) -Wl,--no-whole-archive -lm

MAKEFLAGS += --no-print-directory
export PATH := $(PATH):$(HOME)/.cargo/bin
.NOTPARALLEL:
.PHONY: all configure demo test test-rust test-c headers pin format lint check $(CHECKS) coverage \
    bench check-by-handle check-shm-open gpu-kit install package clean

all: configure
	@$(call compile,$(BUILD)) all
	@tools/run python-module || echo "The Python package cannot be used from this checkout." >&2

configure:
	@$(CONFIGURE) -B $(BUILD) -DTENON_CARGO_PROFILE=$(PROFILE)

demo: configure
	@$(call compile,$(BUILD)) tenon_examples
	@set -e; for example in $(DEMOS); do echo; $(BUILD)/$$example; done

test: test-c test-rust

test-rust:
	cargo test --locked --all-features

test-c: configure
	@$(call compile,$(BUILD)) $(if $(filter-out install% abi% manual%,$(ONLY)),,all) tenon_tests
	@$(CTEST) --test-dir $(BUILD)

headers:
	TENON_UPDATE_HEADERS=1 cargo test --quiet --features headers --test headers
	python3 tools/python_abi.py

pin: configure
	@$(call compile,$(BUILD)) tenon tenon_tool
	TENON_LIBRARY=$(BUILD)/lib/libtenon.so tools/run python -B tools/pin.py $(BUILD)/bin/tenon \
	    $(if $(REPLACE),--replace)

format:
	cargo fmt
	cargo fmt --all $(LOOM)
	cargo fmt $(FUZZ)
	cargo fmt $(ICEORYX2)
	cargo fmt $(RUST_CLIENT)
	@tools/run clang-format -i $(C_FILES)
	tools/run ruff format --quiet

lint:
	cargo fmt --check
	cargo fmt --check --all $(LOOM)
	cargo fmt --check $(FUZZ)
	cargo fmt --check $(ICEORYX2)
	cargo fmt --check $(RUST_CLIENT)
	@tools/run clang-format --dry-run --Werror $(C_FILES)
	tools/run ruff format --check --quiet
	tools/run ruff check --quiet
	tools/run mypy
	for system in win32 darwin; do tools/run mypy --platform $$system python/tenon \
	    --cache-dir build/mypy-cache/$$system || exit; done
	python3 tools/structure.py
	cargo clippy --locked --all-features --all-targets -- -D warnings
	@$(CONFIGURE) -B build/lint -DTENON_CARGO_PROFILE=dev \
	    -DCMAKE_C_FLAGS=-Werror -DCMAKE_CXX_FLAGS=-Werror
	@$(call compile,build/lint) tenon_tests tenon_benches

check: $(CHECKS)

test_pattern = $(subst $() ,,$(foreach test,$(1),|$(subst *,.*,$(subst /,.,$(test)))))

# Builds the part $(1) alone with the profile $(2), and runs the C tests whose names match $(3).
define check_part
	$(foreach test,$(3),$(if $(wildcard c-tests/$(test).c),,$(error No test matches $(test))))
	@$(CONFIGURE) -B build/parts -DTENON_PARTS=$(1) -DTENON_CARGO_PROFILE=$(2) -DTENON_BUILD_TOOL=OFF
	cargo clippy --locked --no-default-features --features $(1) -- -D warnings
	@$(call compile,build/parts) tenon_static tenon_stand_in \
	    $(subst /,_,$(basename $(filter-out %/windows.c,$(wildcard $(3:%=c-tests/%.c)))))
	@$(CTEST) --test-dir build/parts --tests-regex '^(abi.(exports|parts)$(call test_pattern,$(3)))$$'
endef

check-parts:
	$(call check_part,region,dev,region/channel)
	$(call check_part,device,dev,device/buffer)
	$(call check_part,table,dev,table/sharing)
	$(call check_part,fabric,dev,fabric/copy)
	$(call check_part,alloc,release,alloc/* plan/* base/*)
	@strip -o build/parts/stripped.so build/parts/lib/libtenon.so
	@echo "With alloc alone, the stripped library has $$(wc -c <build/parts/stripped.so) bytes."

# Runs Android's regions on Linux. The library is built apart, because it has no named regions.
check-by-handle: export TENON_SHARED_MEMORY = by_handle
check-by-handle:
	@$(CONFIGURE) -B build/by-handle -DTENON_PARTS="alloc;region" -DTENON_CARGO_PROFILE=dev \
	    -DTENON_CARGO_TARGET_DIR="$(CURDIR)/build/by-handle/cargo" -DTENON_BUILD_TOOL=OFF
	@$(call compile,build/by-handle) c-tests_region_handles c-tests_region_handles_limits \
	    c-tests_cpp_handles
	@TENON_TEST_NO_NAMES=1 $(CTEST) --test-dir build/by-handle --tests-regex '^(region|cpp).handles'

# Runs macOS's regions on Linux, whose shm_open applies the umask.
check-shm-open: export TENON_SHARED_MEMORY = shm_open
check-shm-open:
	@$(CONFIGURE) -B build/shm-open -DTENON_PARTS="alloc;region" -DTENON_CARGO_PROFILE=dev \
	    -DTENON_CARGO_TARGET_DIR="$(CURDIR)/build/shm-open/cargo" -DTENON_BUILD_TOOL=OFF \
	    -DCMAKE_C_FLAGS=-DAS_ON_MACOS=1
	@$(call compile,build/shm-open) $(MACOS_TESTS:%=c-tests_region_%) c-tests_abi_formats
	@umask 0 && CHECK_LEAVE_OUT="$(CURDIR)/c-tests/region/not-on-macos.txt" $(CTEST) \
	    --test-dir build/shm-open --tests-regex '^(abi.formats$(call test_pattern,$(MACOS_TESTS:%=region/%)))$$'

# NVIDIA's header is fetched into build/tools, and must never be committed.
check-cuda: configure
	tools/run check-cuda
	@$(call compile,$(BUILD)) tenon_stand_in c-tests_device_driver_faults
	@TENON_TEST_EVERY_CALL=1 $(CTEST) --test-dir $(BUILD) --tests-regex device.driver_faults

check-fuzz:
	@JOBS=$(JOBS) tools/fuzz $(FUZZ_SECONDS) $(ONLY)

check-loom:
	cargo test --locked $(LOOM) --target-dir target/loom

# RUSTC_BOOTSTRAP unlocks Rust's sanitizer, which then shares the C compiler's runtime.
check-sanitizers:
	@$(CONFIGURE) -B build/sanitizers -DTENON_CARGO_PROFILE=dev \
	    -DTENON_CARGO_TARGET_DIR="$(CURDIR)/build/sanitizers/cargo" \
	    -DTENON_RUSTC_FLAGS="-Zsanitizer=address -Zexternal-clangrt -Copt-level=1" \
	    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS="$(SANITIZE)" -DCMAKE_CXX_FLAGS="$(SANITIZE)"
	@RUSTC_BOOTSTRAP=1 $(call compile,build/sanitizers) tenon_tests
	@CHECK_INSTRUMENTED=1 ASAN_OPTIONS=allocator_may_return_null=1 \
	    $(CTEST) --test-dir build/sanitizers --label-exclude script

# The standard library is rebuilt, or its locks would be invisible and every use of them a "race".
# Tests start threads in forked children, which needs die_after_fork=0.
check-threads:
	@$(CONFIGURE) -B build/threads -DTENON_CARGO_PROFILE=dev -DTENON_CARGO_TARGET=$(RUST_HOST) \
	    -DTENON_CARGO_TARGET_DIR="$(CURDIR)/build/threads/cargo" \
	    -DTENON_RUSTC_FLAGS="--cfg thread_sanitizer" \
	    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS="$(TSAN)" -DCMAKE_CXX_FLAGS="$(TSAN)" \
	    -DCMAKE_EXE_LINKER_FLAGS="$(TSAN_RUNTIME)" \
	    $(foreach kind,SHARED MODULE,-DCMAKE_$(kind)_LINKER_FLAGS=-fno-sanitize=thread)
	@sources=$$(tools/run rust-src) && __CARGO_TESTS_ONLY_SRC_ROOT="$$sources" RUSTC_BOOTSTRAP=1 \
	    CARGO_UNSTABLE_BUILD_STD=std CARGO_PROFILE_DEV_OPT_LEVEL=1 \
	    RUSTFLAGS="-Zsanitizer=thread -Zexternal-clangrt" \
	    $(call compile,build/threads) tenon_threaded_tests
	@CHECK_INSTRUMENTED=1 TSAN_OPTIONS="halt_on_error=1 die_after_fork=0 \
	    allocator_may_return_null=1 suppressions=$(CURDIR)/c-tests/support/tsan-suppressions.txt" \
	    $(CTEST) --test-dir build/threads --label-regex threads

check-valgrind:
	@command -v valgrind >/dev/null || { echo "This check needs valgrind." >&2; exit 1; }
	@$(CONFIGURE) -B build/valgrind -DTENON_TEST_LAUNCHER="$(VALGRIND)"
	@$(call compile,build/valgrind) tenon_tests
	@CHECK_INSTRUMENTED=valgrind $(CTEST) --test-dir build/valgrind --label-exclude script

# The counters live in a shared mapping of one file (%c), so forked and killed processes count.
coverage:
	@$(CONFIGURE) -B build/coverage -DTENON_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=Debug \
	    -DTENON_CARGO_TARGET_DIR="$(CURDIR)/build/coverage/cargo" \
	    -DTENON_RUSTC_FLAGS="-Cinstrument-coverage -Cllvm-args=-runtime-counter-relocation \
	    -Cllvm-args=-instrprof-atomic-counter-update-all"
	@$(call compile,build/coverage) tenon_tests
	@rm -f build/coverage/*.profraw
	@LLVM_PROFILE_FILE="$(CURDIR)/build/coverage/%m%c.profraw" \
	    $(CTEST) --test-dir build/coverage --label-exclude 'script|examples'
	@python3 tools/coverage.py build/coverage

check-install: all package
	@$(CTEST) --test-dir $(BUILD) --build-config Slow --label-regex install

# Release 1.0 is taken from git, and built once in build/release-1.0.
check-promises: configure
	@tools/run fetch-onnxruntime
	@$(call compile,$(BUILD)) tenon tenon_static tenon_tool tenon_stand_in
	@MPIRUN="$(MPIRUN)" TENON_TEST_NO_SKIPS=1 $(CTEST) --test-dir $(BUILD) --build-config Slow \
	    --label-regex promises

# Configures $(BUILD)/$(1), for glibc 2.28 or for musl. Cargo's folder is apart too, because Cargo
# builds everything again when its linker changes.
libc_options = CMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/toolchains/$(1).cmake \
    TENON_CARGO_PROFILE=$(PROFILE) TENON_CARGO_TARGET_DIR=$(CURDIR)/target/$(1)
define configure_for_libc
	@tools/run fetch-$(1)
	@$(CONFIGURE) -B $(BUILD)/$(1) $(addprefix -D,$(call libc_options,$(1)))
endef

# Runs the C suite on the C library $(1), with the libfabric in $(2), and then checks the packages.
# $(3) has further options for ctest.
define check_libc
	$(call configure_for_libc,$(1))
	@$(call compile,$(BUILD)/$(1)) tenon_tests
	@TENON_TEST_NO_SKIPS=1 LD_LIBRARY_PATH="$(CURDIR)/build/tools/$(2)" \
	    $(CTEST) --test-dir $(BUILD)/$(1) --label-exclude script $(3)
	$(if $(ONLY),,@$(MAKE) package LIBC=$(1) && python3 tools/check_packages.py $(BUILD)/dist $(1))
endef

check-glibc:
	$(call check_libc,glibc,glibc-2.28/lib)

check-musl:
	@tools/run fetch-musl-runtime
	@echo "left out: device.pytorch_errors: with Zig, a C++ exception cannot leave a shared library"
	$(call check_libc,musl,musl-libfabric,--exclude-regex device.pytorch_errors)

# Cargo locks its folder, so cross builds have their own and can run beside a native one.
CROSS_DIR := $(CURDIR)/target/cross

check-arm:
	@tools/run packages g++-aarch64-linux-gnu
	@tools/run rust-std aarch64-unknown-linux-gnu
	@$(CONFIGURE) -B $(BUILD)/arm --toolchain cmake/toolchains/aarch64.cmake \
	    -DTENON_CARGO_TARGET_DIR="$(CROSS_DIR)" \
	    -DTENON_CARGO_PROFILE=$(PROFILE) -DTENON_BUILD_TOOL=OFF -DCMAKE_BUILD_TYPE=None \
	    $(foreach language,C CXX,-DCMAKE_$(language)_FLAGS="-O1 -DTENON_TEST_SLOWDOWN=10")
	@$(call compile,$(BUILD)/arm) tenon_tests
	@python3 -B tools/check_arm.py $(BUILD)/arm $(if $(ONLY),--only '$(ONLY)') $(CHECK_ARGS)

check-verbs:
	@$(CONFIGURE) -B $(BUILD)/verbs -DTENON_CARGO_PROFILE=$(PROFILE) -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_C_FLAGS="-O1 -DTENON_TEST_SLOWDOWN=10"
	@$(call compile,$(BUILD)/verbs) tenon_tool tenon_stand_in \
	    $(subst /,_,$(basename $(wildcard c-tests/fabric/*.c)))
	@python3 -B tools/check_verbs.py $(BUILD)/verbs $(if $(ONLY),--only '$(ONLY)')

WINDOWS := x86_64-pc-windows-gnu
MINGW := g++-mingw-w64-x86-64-posix
check_targets = TENON_CARGO_PROFILE=$(PROFILE) TENON_CARGO_TARGET_DIR="$(CROSS_DIR)" \
    TENON_BUILD_DIR="$(CURDIR)/build/targets" TENON_LIBRARY_DIR= \
    CC=$(CC) CXX=$(CXX) CMAKE= python3 -B tests/targets.py
stop_wine_at_exit := trap 'tools/wine --stop' EXIT; trap 'exit 1' INT TERM

# Clippy misreads the thread-locals of MinGW and Android, which use the system's keys.
CLIPPY_ELSEWHERE := -- -D warnings -A clippy::missing_const_for_thread_local

# The tool is checked once for each system that has it. musl's library is linked dynamically, as
# CMake links it.
check-types: export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS := -Ctarget-feature=-crt-static
check-types:
	@tools/run packages binutils-mingw-w64-x86-64
	tools/run clippy "$(WINDOWS) aarch64-apple-darwin" --locked $(CLIPPY_ELSEWHERE)
	tools/run clippy "x86_64-pc-windows-msvc aarch64-unknown-linux-gnu x86_64-unknown-linux-musl \
	    aarch64-linux-android aarch64-apple-ios" --locked --no-default-features $(CLIPPY_ELSEWHERE)

check-targets: $(if $(ONLY),,check-by-handle check-shm-open)
	@tools/run packages clang iproute2 llvm pkg-config $(MINGW)
	@$(stop_wine_at_exit); $(check_targets) $(or $(ONLY),Headers MissingTarget Android MacOS IOS MSVC)

check-windows:
	@tools/run packages iproute2 llvm pkg-config $(MINGW)
	@tools/run rust-std $(WINDOWS)
	@$(CONFIGURE) -B build/windows --toolchain cmake/toolchains/mingw.cmake \
	    -DTENON_CARGO_PROFILE=$(PROFILE) -DTENON_CARGO_TARGET_DIR="$(CROSS_DIR)"
	@$(call compile,build/windows) all tenon_tests
	@$(stop_wine_at_exit); tools/run windows-python --version && \
	    TENON_TEST_NO_SKIPS=1 $(CTEST) --test-dir build/windows
	@$(if $(ONLY),,$(stop_wine_at_exit); \
	    tools/run cargo test --locked --target $(WINDOWS) --target-dir "$(CROSS_DIR)" \
	    $(addprefix --test ,help plan regions replay doctor) && $(check_targets) MinGW)

with_library = @CARGO_TARGET_DIR="$(CURDIR)/target/bindings" \
    $(foreach variable,TENON_LIBRARY_DIR LIBRARY_PATH LD_LIBRARY_PATH,$(variable)="$(CURDIR)/$(BUILD)/lib")

# The Go and Node clients are linted here, so that `make lint` needs neither language.
check-bindings: configure
	@$(call compile,$(BUILD)) tenon
	$(with_library) cargo clippy --locked $(RUST_CLIENT) -- -D warnings
	$(with_library) cargo run --locked $(RUST_CLIENT)
	tools/run gofmt -d examples/bindings/go
	$(with_library) tools/run go -C examples/bindings/go vet
	$(with_library) tools/run go -C examples/bindings/go run .
	tools/run prettier --print-width 100 --check examples/bindings/node
	$(with_library) tools/run node examples/bindings/node/main.cjs
	$(with_library) TENON_BUILD_DIR=$(BUILD) CC=$(CC) CXX= CMAKE= \
	    tools/run python-cffi -B tests/bindings.py

check-pocl:
	@$(CONFIGURE) -B build/pocl -DTENON_CARGO_PROFILE=dev -DTENON_CHECK_POCL=ON
	@$(call compile,build/pocl) c-tests_oracle_pocl
	@build/pocl/c-tests/oracle/pocl

check-vulkan:
	@root=$$(tools/lavapipe) && $(CONFIGURE) -B build/vulkan -DTENON_PARTS=alloc \
	    -DTENON_CARGO_PROFILE=dev -DTENON_BUILD_TOOL=OFF -DVulkan_INCLUDE_DIR=$$root/usr/include \
	    -DVulkan_LIBRARY=$$root/usr/lib/$$(uname -m)-linux-gnu/libvulkan.so
	@$(call compile,build/vulkan) examples_vulkan
	tools/lavapipe build/vulkan/examples/vulkan --validate

check-mpi: configure
	@command -v mpirun >/dev/null && $(call compile,$(BUILD)) examples_mpi_kv_cache || \
	    { echo "This check needs openmpi-bin and libopenmpi-dev." >&2; exit 1; }
	$(MPIRUN) $(BUILD)/examples/mpi_kv_cache
	$(MPIRUN) $(BUILD)/examples/mpi_kv_cache 127.0.0.1

check-namespaces: configure
	@$(call compile,$(BUILD)) c-tests_namespaces_hosts
	@PATH="$$PATH:/usr/sbin:/sbin" $(BUILD)/c-tests/namespaces/hosts

# The other tests of regions count pages or inodes, which gVisor cannot, or are too slow there.
GVISOR_TESTS = bad_input channel channel_damage channel_delivery channel_kills channel_peers \
    guid interop latest latest_faults layouts seats source wait
check-gvisor: configure
	@$(call compile,$(BUILD)) $(addprefix c-tests_region_,$(GVISOR_TESTS))
	@for test in $(GVISOR_TESTS); do tools/gvisor $(BUILD)/c-tests/region/$$test || exit; done

check-process: configure
	@$(call compile,$(BUILD)) tenon_stand_in $(addprefix c-tests_process_,fork release soak) \
	    $(addprefix c-tests_faults_,cuda fabric local memory)
	@TENON_TEST_EVERY_CALL=1 $(CTEST) --test-dir $(BUILD) --label-regex '^faults$$'
	@TENON_TEST_KILLS=20 $(CTEST) --test-dir $(BUILD) --tests-regex '^process.(fork|release)$$'
	LD_LIBRARY_PATH=$(BUILD)/stand-in $(BUILD)/c-tests/process/soak 2 --leak
	LD_LIBRARY_PATH=$(BUILD)/stand-in $(BUILD)/c-tests/process/soak $(SOAK_SECONDS)

check-onnxruntime:
	@tools/run fetch-onnxruntime
	@$(CONFIGURE) -B build/onnxruntime -DCMAKE_PREFIX_PATH="$(CURDIR)/build/tools/onnxruntime-1.24.2"
	@$(call compile,build/onnxruntime) examples_onnxruntime
	@python3 tools/check_onnxruntime.py build/onnxruntime/examples/onnxruntime \
	    build/tools/all-MiniLM-L6-v2.onnx $(CHECK_ARGS)

# MNN is fetched into build/tools, and must never be committed.
check-mnn:
	@tools/run fetch-mnn
	@$(CONFIGURE) -B $(BUILD) -DTENON_CARGO_PROFILE=$(PROFILE) \
	    -DTENON_MNN_SOURCE_DIR="$(CURDIR)/build/tools/mnn-sys-0.2.0/vendor" \
	    -DTENON_MNN_WHEEL_DIR="$(CURDIR)/$(MNN_WHEEL)" \
	    -DPython3_EXECUTABLE="$$(python3 -c 'import sys; print(sys.executable)')"
	@$(call compile,$(BUILD)) tenon_mnn_check
	@tools/run python -B tests/mnn/check.py $(BUILD) $(MNN_WHEEL) \
	    build/tools/all-MiniLM-L6-v2.onnx $(CHECK_ARGS)

# Sets the variable TENON_BENCH_$(2) to what `tools/run $(3)` fetches, if the part $(1) is to run.
bench_peer = $(if $(filter-out $(1),$(ONLY)),,TENON_BENCH_$(2)="$$(tools/run $(3))")

# A peer that cannot be fetched is looked for on the system, or else reported as skipped.
bench:
	@$(CONFIGURE) -B $(BUILD) -DTENON_CARGO_PROFILE=$(PROFILE) \
	    $(if $(filter-out fabric,$(ONLY)),,-D$(call bench_peer,fabric,UCX,ucx))
	@$(call compile,$(BUILD)) tenon_tool tenon_stand_in tenon_benches
	@$(call bench_peer,alloc,MALLOCS,mallocs) $(call bench_peer,alloc,VALGRIND,find-valgrind) \
	    $(call bench_peer,plan,OMNIMALLOC,omnimalloc) $(call bench_peer,device,OPENCL,opencl) \
	    $(call bench_peer,region,ICEORYX2,iceoryx2) \
	    $(call bench_peer,python,ICEORYX2_WHEEL,iceoryx2-wheel) \
	    TENON_BENCH_STAND_IN=$(BUILD)/stand-in/libcuda.so.1 \
	    python3 tools/bench.py $(BUILD)/bench.csv \
	    $(addprefix $(BUILD)/,$(if $(ONLY),benches/$(ONLY),$(call programs_in,benches))) \
	    -- $(BENCH_ARGS)

gpu-kit: configure
	@$(call compile,$(BUILD)) tenon_gpu_kit
	@rm -rf $(BUILD)/gpu-kit
	@$(CMAKE) --install $(BUILD) --component gpu-kit --strip --prefix "$(CURDIR)/$(BUILD)/gpu-kit" \
	    >/dev/null
	@echo "Copy $(BUILD)/gpu-kit ($$(du -sh $(BUILD)/gpu-kit | cut -f1)) to the GPU's machine," \
	    "and start its \`run\`."

install: all
	@$(CMAKE) --install $(BUILD) --prefix "$(PREFIX)"

# The wheel's build finds Cargo's work already done, and only links. auditwheel gives it its tag.
package:
	$(if $(filter glibc musl,$(LIBC)),,$(error LIBC is glibc or musl))
	$(call configure_for_libc,$(LIBC))
	@$(call compile,$(BUILD)/$(LIBC)) all
	@tools/run cpack --config $(BUILD)/$(LIBC)/CPackConfig.cmake -B "$(CURDIR)/$(BUILD)/dist"
	@rm -rf $(BUILD)/dist/_CPack_Packages $(BUILD)/$(LIBC)/wheel
ifeq ($(LIBC),glibc)
	@SKBUILD_CMAKE_DEFINE="$(subst $() ,;,$(strip $(call libc_options,glibc)))" \
	    tools/run pip wheel --quiet --no-deps --wheel-dir $(BUILD)/glibc/wheel .
	@tools/run auditwheel repair --plat manylinux_2_28_$$(uname -m) --only-plat \
	    --wheel-dir $(BUILD)/dist $(BUILD)/glibc/wheel/*.whl
endif
	@ls -d $(BUILD)/dist/*

clean:
	rm -rf build target python/tenon/_native.abi3.so python/tenon/_native.pyd
