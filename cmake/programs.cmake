# The tests, examples and benchmarks. Each is found by its folder: see docs/contributing.md.

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# `left_out` has a pattern for each source file that this system does not build.
if(WIN32)
  set(system_family windows)
  set(left_out
    # The fabric is Linux's.
    c-tests/fabric/ c-tests/support/ranks.c c-tests/process/exit_busy.c c-tests/process/soak/
    examples/kv_handoff/ examples/linked_list/ examples/mpi_kv_cache/ examples/together/
    # So are tables across processes.
    c-tests/table/processes
    # PyTorch is built with MSVC there, so it could not catch the exceptions of MinGW's adapter.
    c-tests/device/pytorch
    # These take Linux's calls away, with seccomp filters and mounts.
    c-tests/sandbox/
    # These replace functions of the C library for Tenon, which only ELF's linking allows.
    c-tests/faults/
    # Windows has no fork, and a process cannot become another user.
    c-tests/process/fork.c c-tests/process/users.c
    # These test /dev/shm. region/windows.c covers Unreal and a full paging file in their place.
    c-tests/region/full.c c-tests/region/interop.c
    # The benchmarks compare Tenon with Linux's own calls.
    benches/)
else()
  set(system_family posix)
  set(left_out c-tests/alloc/windows.c c-tests/process/windows.c c-tests/region/windows.c)
endif()

add_library(tenon_program INTERFACE)
target_link_libraries(tenon_program INTERFACE tenon::tenon ${system_libraries})
# glibc before 2.34 has shm_open there.
target_link_libraries(tenon_program INTERFACE $<$<PLATFORM_ID:Linux>:rt>)
target_compile_options(tenon_program INTERFACE -Wall -Wextra -Wpedantic -Wshadow)
target_compile_definitions(tenon_program INTERFACE
  _GNU_SOURCE "TENON_DATA_DIR=\"${PROJECT_SOURCE_DIR}/data\"")
if(WIN32)
  add_link_options(-static) # So no program needs MinGW's own DLLs.
endif()

# Sets `out` to the C and C++ files in the folders that match `pattern`, but for those left out.
function(tenon_sources out pattern)
  file(GLOB files CONFIGURE_DEPENDS "${pattern}/*.c" "${pattern}/*.cpp")
  foreach(unwanted IN LISTS left_out)
    list(FILTER files EXCLUDE REGEX "/${unwanted}[^/]*(/[^/]*)?$")
  endforeach()
  set(${out} "${files}" PARENT_SCOPE)
endfunction()

# Sets `out` to the names of the folders in `parent` that hold programs.
function(tenon_folders out parent)
  tenon_sources(files "${parent}/*")
  list(TRANSFORM files REPLACE "^.*/([^/]+)/[^/]+$" "\\1")
  list(REMOVE_DUPLICATES files)
  list(REMOVE_ITEM files support)
  set(${out} "${files}" PARENT_SCOPE)
endfunction()

# Lets a target include the headers of `folder`, but only in quotes: Windows has a <process.h> too.
function(tenon_include target scope folder)
  target_compile_options(${target} ${scope} "-iquote${PROJECT_SOURCE_DIR}/${folder}")
endfunction()

# Adds the target `group`, and a library of what its programs share from `parent`/support.
function(tenon_group group parent)
  add_custom_target(${group} ${ARGN})
  tenon_sources(files "${parent}/support")
  tenon_sources(system_files "${parent}/support/${system_family}")
  add_library(${group}_support STATIC EXCLUDE_FROM_ALL ${files} ${system_files})
  set_target_properties(${group}_support PROPERTIES ARCHIVE_OUTPUT_DIRECTORY "${parent}")
  target_link_libraries(${group}_support PRIVATE tenon_program)
  tenon_include(${group}_support PUBLIC ${parent}/support)
endfunction()

# Builds the remaining arguments into the program `path`, under the binary directory.
function(tenon_program group path)
  string(REPLACE "/" "_" target "${path}")
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  add_executable(${target} EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(${target} PRIVATE ${group}_support tenon_program)
  add_dependencies(${group} ${target})
endfunction()

add_custom_target(tenon_threaded_tests)

# Sets `out` to the lines of a program's sources that match `pattern`.
function(tenon_search_sources out target pattern)
  get_target_property(files ${target} SOURCES)
  set(found "")
  foreach(file IN LISTS files)
    file(STRINGS "${file}" lines REGEX "${pattern}")
    string(APPEND found "${lines}")
  endforeach()
  set(${out} "${found}" PARENT_SCOPE)
endfunction()

# Labels a test `threads` if it starts any, or if the library or the stand-in driver may.
function(tenon_label_threads part name target)
  tenon_search_sources(starts ${target} "pthread_create|std::(thread|async)")
  if(starts OR part MATCHES "^(device|stand-in|table|fabric|process|cpp|migrate)$")
    set_property(TEST ${part}.${name} APPEND PROPERTY LABELS threads)
    add_dependencies(tenon_threaded_tests ${target})
  endif()
endfunction()

# Lets a test find the shared libraries in `folder`, and on Windows its programs too.
function(tenon_search_libraries test folder)
  if(NOT WIN32)
    set(change "LD_LIBRARY_PATH=path_list_prepend:${folder}")
  elseif(CMAKE_HOST_WIN32)
    set(change "PATH=path_list_prepend:${folder}")
  else()
    set(change "WINEPATH=cmake_list_prepend:Z:${folder}")
  endif()
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT_MODIFICATION "${change}")
endfunction()

function(tenon_use_stand_in test)
  if(WIN32)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT_MODIFICATION
      "TENON_TEST_STAND_IN=set:$<TARGET_FILE:tenon_stand_in>")
  else()
    tenon_search_libraries(${test} "${PROJECT_BINARY_DIR}/stand-in")
  endif()
endfunction()

# Wine has no Python of its own. This fetches one before the first test that needs it.
set(under_wine OFF)
if(WIN32 AND NOT CMAKE_HOST_WIN32)
  set(under_wine ON)
  add_test(NAME python.fetch COMMAND "${PROJECT_SOURCE_DIR}/tools/run" windows-python --version)
  set_tests_properties(python.fetch PROPERTIES FIXTURES_SETUP python)
endif()

function(tenon_test part name target)
  separate_arguments(launcher UNIX_COMMAND "${TENON_TEST_LAUNCHER}")
  add_test(NAME ${part}.${name}
    COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} ${launcher} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(${part}.${name} PROPERTIES LABELS ${part} SKIP_RETURN_CODE 77)
  # A checker's report counts even if it comes from a child whose exit status nobody reads.
  set_property(TEST ${part}.${name} PROPERTY FAIL_REGULAR_EXPRESSION
    "(ERROR|WARNING): [A-Za-z]+Sanitizer:" ": runtime error: " "valgrind-error")
  tenon_label_threads(${part} ${name} ${target})
  if(WIN32) # A program there cannot name the folder of its libraries.
    tenon_search_libraries(${part}.${name} "$<TARGET_FILE_DIR:tenon>")
  endif()
  if(under_wine)
    tenon_search_sources(runs_python ${target} "SYSTEM_PYTHON|\"python")
    if(runs_python)
      set_property(TEST ${part}.${name} PROPERTY FIXTURES_REQUIRED python)
      tenon_search_libraries(${part}.${name} "${PROJECT_SOURCE_DIR}/build/tools/windows-python-3.11")
    endif()
  endif()
  if(part MATCHES "^(sources|process|device|stand-in|table|fabric|faults|migrate)$")
    tenon_use_stand_in(${part}.${name})
  endif()
endfunction()

tenon_group(tenon_tests c-tests)
if(WIN32)
  # A child is the program again, at the same address: see c-tests/support/process.h.
  target_link_options(tenon_tests_support INTERFACE LINKER:--wrap=main,--disable-dynamicbase)
  # Plain calls link with either library, and a plug-in below takes the static one.
  target_compile_definitions(tenon_tests_support PRIVATE TENON_STATIC)
endif()

# The stand-in for NVIDIA's driver, which is never installed.
tenon_sources(files c-tests/stand-in/driver)
tenon_sources(system_files c-tests/stand-in/driver/${system_family})
add_library(tenon_stand_in SHARED EXCLUDE_FROM_ALL ${files} ${system_files})
set_target_properties(tenon_stand_in PROPERTIES C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY stand-in RUNTIME_OUTPUT_DIRECTORY stand-in)
if(WIN32)
  set_target_properties(tenon_stand_in PROPERTIES PREFIX "" OUTPUT_NAME nvcuda
    ARCHIVE_OUTPUT_DIRECTORY stand-in)
else()
  set_target_properties(tenon_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
endif()
tenon_include(tenon_stand_in PRIVATE c-tests/support)
target_compile_options(tenon_stand_in PRIVATE -Wall -Wextra -Wpedantic -Wshadow)
target_compile_definitions(tenon_stand_in PRIVATE _GNU_SOURCE)
target_link_libraries(tenon_stand_in PRIVATE pthread)
add_dependencies(tenon_tests tenon_stand_in)
add_dependencies(tenon_threaded_tests tenon_stand_in)

tenon_folders(parts c-tests)
foreach(part IN LISTS parts)
  tenon_sources(files c-tests/${part})
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    tenon_program(tenon_tests c-tests/${part}/${name} "${file}")
    tenon_test(${part} ${name} c-tests_${part}_${name})
  endforeach()
endforeach()

# The tests of `alloc` need no other part. Those that call for_each_source() run a second time, on
# the sources of the other parts.
tenon_sources(files c-tests/alloc)
foreach(file IN LISTS files)
  file(STRINGS "${file}" calls REGEX "for_each_source\\(")
  if(calls)
    cmake_path(GET file STEM name)
    tenon_test(sources ${name} c-tests_alloc_${name})
    set_tests_properties(sources.${name} PROPERTIES ENVIRONMENT TENON_TEST_OTHER_SOURCES=1)
  endif()
endforeach()

# The fault harness replaces functions of the C library, so it is not in the support library.
tenon_sources(files c-tests/faults/harness)
if(files)
  foreach(name cuda fabric local memory)
    target_sources(c-tests_faults_${name} PRIVATE ${files})
  endforeach()
endif()

target_include_directories(c-tests_cpp_onnxruntime PRIVATE c-tests/cpp/onnxruntime-mock)
foreach(name allocators devices fabric regions)
  target_compile_options(c-tests_cpp_${name} PRIVATE -Wconversion)
endforeach()
target_sources(c-tests_cpp_no_exceptions PRIVATE c-tests/cpp/mixed/throwing.cpp)
set_source_files_properties(c-tests/cpp/no_exceptions.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-exceptions;-fno-rtti;-Wconversion")
# UBSan would look for type information in objects that the -fno-rtti file has made.
target_compile_options(c-tests_cpp_no_exceptions PRIVATE -fno-sanitize=vptr)

foreach(name devices processes)
  target_include_directories(c-tests_migrate_${name} PRIVATE examples/migrate)
endforeach()

if(TENON_CHECK_POCL)
  find_package(OpenCL)
  if(NOT OpenCL_FOUND)
    message(FATAL_ERROR "This check needs pocl-opencl-icd and ocl-icd-opencl-dev.")
  endif()
  tenon_program(tenon_tests c-tests/oracle/pocl c-tests/device/oracle/pocl.c)
  target_link_libraries(c-tests_oracle_pocl PRIVATE OpenCL::OpenCL)
endif()

# Only `make check-namespaces` runs it, since it needs privileges.
tenon_sources(files c-tests/fabric/namespaces)
if(files)
  tenon_program(tenon_tests c-tests/namespaces/hosts ${files})
endif()

# One plug-in links the shared library and one the static library, and their host links neither.
# The static plug-in hides its symbols, so that it is a second copy of Tenon.
set_target_properties(tenon_tests_support PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_executable(plugin_host EXCLUDE_FROM_ALL c-tests/process/plugin/host.c)
target_include_directories(plugin_host PRIVATE include)
tenon_include(plugin_host PRIVATE c-tests/support)
target_compile_definitions(plugin_host PRIVATE _GNU_SOURCE)
target_link_libraries(plugin_host PRIVATE ${system_libraries})
foreach(library tenon static)
  add_library(plugin_${library} MODULE EXCLUDE_FROM_ALL c-tests/process/plugin/plugin.c)
  tenon_include(plugin_${library} PRIVATE c-tests/support)
  target_link_libraries(plugin_${library} PRIVATE
    "$<TARGET_FILE:tenon_tests_support>" tenon::${library})
  target_link_options(plugin_${library} PRIVATE LINKER:--exclude-libs,ALL)
  add_dependencies(plugin_${library} tenon_tests_support)
  add_dependencies(plugin_host plugin_${library})
endforeach()
set_target_properties(plugin_host plugin_tenon plugin_static PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY c-tests/process LIBRARY_OUTPUT_DIRECTORY c-tests/process)
add_dependencies(tenon_tests plugin_host)
tenon_test(process unload_shared plugin_host $<TARGET_FILE:plugin_tenon>)
tenon_test(process unload_static plugin_host $<TARGET_FILE:plugin_static>)
target_compile_definitions(c-tests_process_two_copies PRIVATE
  "STATIC_PLUGIN=\"$<TARGET_FILE:plugin_static>\"")
add_dependencies(c-tests_process_two_copies plugin_static)
if(TARGET c-tests_faults_exhausted)
  target_compile_definitions(c-tests_faults_exhausted PRIVATE
    "STATIC_PLUGIN=\"$<TARGET_FILE:plugin_static>\"")
  add_dependencies(c-tests_faults_exhausted plugin_static)
endif()
if(WIN32)
  target_compile_definitions(c-tests_process_windows PRIVATE
    "SHARED_PLUGIN=\"$<TARGET_FILE:plugin_tenon>\"")
  add_dependencies(c-tests_process_windows plugin_tenon)
endif()

tenon_sources(files c-tests/process/soak)
if(files)
  tenon_program(tenon_tests c-tests/process/soak ${files})
  tenon_test(process soak c-tests_process_soak 2)
endif()

tenon_group(tenon_examples examples ALL)
tenon_folders(examples examples)
list(REMOVE_ITEM examples mnn pytorch mpi_kv_cache onnxruntime vulkan)
foreach(name IN LISTS examples)
  tenon_sources(files examples/${name})
  tenon_program(tenon_examples examples/${name} ${files})
  if(NOT name MATCHES "^(cartpole|game)$") # A trainer starts each, in python.NAME.
    tenon_test(examples ${name} examples_${name})
  endif()
endforeach()
add_dependencies(tenon_tests tenon_examples)
set_source_files_properties(examples/together/main.c PROPERTIES
  COMPILE_DEFINITIONS "READER=\"${PROJECT_SOURCE_DIR}/examples/together/read_plan.py\"")

tenon_sources(files examples/mpi_kv_cache)
find_package(MPI QUIET COMPONENTS C)
if(files AND MPI_C_FOUND)
  tenon_program(tenon_examples examples/mpi_kv_cache ${files})
  target_link_libraries(examples_mpi_kv_cache PRIVATE MPI::MPI_C)
endif()

find_package(Vulkan QUIET)
if(Vulkan_FOUND AND NOT CMAKE_CROSSCOMPILING)
  tenon_sources(files examples/vulkan)
  tenon_program(tenon_examples examples/vulkan ${files})
  target_link_libraries(examples_vulkan PRIVATE Vulkan::Vulkan)
  # tools/lavapipe runs it on the newer C library that its loader needs.
  target_link_options(examples_vulkan PRIVATE LINKER:--allow-shlib-undefined)
endif()

# Found by its files, since conda-forge's CMake package names the wrong folder of headers.
find_library(onnxruntime_library onnxruntime NO_CACHE)
find_path(onnxruntime_headers onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CACHE)
if(onnxruntime_library AND onnxruntime_headers)
  tenon_program(tenon_examples examples/onnxruntime examples/onnxruntime/main.cpp)
  target_include_directories(examples_onnxruntime SYSTEM PRIVATE "${onnxruntime_headers}")
  target_link_libraries(examples_onnxruntime PRIVATE "${onnxruntime_library}")
  # It may need a newer libstdc++ than the compiler's, which lies beside it at run time.
  target_link_options(examples_onnxruntime PRIVATE LINKER:--allow-shlib-undefined)
endif()

tenon_sources(files benches/support)
if(files)
  tenon_group(tenon_benches benches)
  target_link_libraries(tenon_benches_support PUBLIC tenon_examples_support)
  tenon_folders(parts benches)
  foreach(part IN LISTS parts)
    tenon_sources(files benches/${part})
    tenon_program(tenon_benches benches/${part} ${files})
  endforeach()
  file(GENERATE OUTPUT benches/python
    CONTENT "#!/bin/sh\nTENON_LIBRARY='$<TARGET_FILE:tenon>' exec '${PROJECT_SOURCE_DIR}/tools/run' \
python '${PROJECT_SOURCE_DIR}/benches/python/main.py' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE)
  target_link_libraries(benches_device PRIVATE tenon_tests_support)
  target_link_libraries(benches_fabric PRIVATE tenon_tests_support)
  target_link_libraries(benches_table PRIVATE tenon_tests_support)
  set(TENON_BENCH_UCX "" CACHE PATH "The prefix of a UCX to compare the fabric with")
  set(ucx_program "")
  if(EXISTS "${TENON_BENCH_UCX}/include/ucp/api/ucp.h")
    tenon_program(tenon_benches benches/fabric_ucx
      benches/fabric/ucx/main.c benches/fabric/workload.c)
    target_include_directories(benches_fabric_ucx SYSTEM PRIVATE "${TENON_BENCH_UCX}/include")
    target_link_directories(benches_fabric_ucx PRIVATE "${TENON_BENCH_UCX}/lib")
    target_link_libraries(benches_fabric_ucx PRIVATE tenon_tests_support ucp ucs)
    set(ucx_program "$<TARGET_FILE:benches_fabric_ucx>")
  endif()
  target_compile_definitions(benches_fabric PRIVATE "TENON_UCX_PROGRAM=\"${ucx_program}\"")
  add_dependencies(tenon_tests benches_device)
  tenon_test(device bench_gives_no_gpu_row benches_device gpu)
  set_property(TEST device.bench_gives_no_gpu_row APPEND PROPERTY
    FAIL_REGULAR_EXPRESSION "device\\.gpu;There is no GPU;The GPU lacks")
  target_compile_definitions(benches_plan PRIVATE "TENON_TOOL=\"${tool}\""
    "TENON_OMNIMALLOC_PEER=\"${PROJECT_SOURCE_DIR}/benches/plan/omnimalloc_peer.py\"")
endif()

file(GLOB files CONFIGURE_DEPENDS python/tests/test_*.py)
set(python "${PROJECT_SOURCE_DIR}/tools/run" python)
if(WIN32)
  # There is no fabric, and Wine has neither Gymnasium nor a compiler to check declarations with.
  list(FILTER files EXCLUDE REGEX "/test_(fabric[a-z_]*|declarations|gymnasium)\\.py$")
  set(python "${PROJECT_SOURCE_DIR}/tools/run" windows-python)
elseif(CMAKE_CROSSCOMPILING)
  set(files "") # This machine's Python cannot load the library.
endif()
foreach(file IN LISTS files)
  string(REGEX REPLACE "^.*/test_(.+)\\.py$" "python.\\1" name "${file}")
  add_test(NAME ${name} COMMAND ${python} -m pytest -q "${file}")
  set(environment "CXX=${CMAKE_CXX_COMPILER}" "TENON_BUILD_DIR=${PROJECT_BINARY_DIR}"
    "TENON_LIBRARY=$<TARGET_FILE:tenon>")
  set_tests_properties(${name} PROPERTIES
    LABELS "python;script" ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
  if(under_wine)
    set_property(TEST ${name} PROPERTY FIXTURES_REQUIRED python)
    tenon_search_libraries(${name} "$<TARGET_FILE_DIR:tenon>")
  endif()
endforeach()

# The remaining tests run this machine's compilers and Python on the libraries.
if(WIN32 OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Runs a Python test of the built libraries: tests/`script`.py, or one class of it.
function(tenon_script_test name script)
  cmake_parse_arguments(test "" CLASS "CONFIGURATIONS;LAUNCHER" ${ARGN})
  if(NOT test_LAUNCHER)
    set(test_LAUNCHER python3)
  endif()
  add_test(NAME ${name} CONFIGURATIONS ${test_CONFIGURATIONS}
    COMMAND ${test_LAUNCHER} -B "${PROJECT_SOURCE_DIR}/tests/${script}.py" ${test_CLASS})
  set(environment "CC=${CMAKE_C_COMPILER}" "CXX=${CMAKE_CXX_COMPILER}" "CMAKE=${CMAKE_COMMAND}"
    "CARGO=${TENON_CARGO}" "TENON_VERSION=${PROJECT_VERSION}"
    "TENON_CARGO_PROFILE=${TENON_CARGO_PROFILE}" "TENON_CARGO_TARGET_DIR=${TENON_CARGO_TARGET_DIR}"
    "TENON_PARTS=${features}"
    "TENON_BUILD_DIR=${PROJECT_BINARY_DIR}" "TENON_LIBRARY_DIR=$<TARGET_FILE_DIR:tenon>")
  set_tests_properties(${name} PROPERTIES
    LABELS "${script};script" ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
endfunction()

tenon_script_test(abi.exports abi)
tenon_script_test(abi.parts parts)
tenon_script_test(structure.checker structure)
tenon_script_test(faults.bad_calls bad_calls)
tenon_script_test(cpp.wrappers cpp CLASS Wrappers)
tenon_script_test(cpp.headers cpp CLASS Headers)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  tenon_script_test(checkers.asan checkers CLASS Asan)
  tenon_script_test(checkers.valgrind checkers CLASS Valgrind)
  # Clang's runtime is a package of its own, so this runs only where it has been asked for.
  if(TENON_TEST_CLANG)
    tenon_script_test(checkers.clang checkers CLASS Clang)
    set_property(TEST checkers.clang APPEND PROPERTY ENVIRONMENT "CLANG=${TENON_TEST_CLANG}")
  endif()
endif()
if(TENON_INSTALL)
  tenon_script_test(install.moved_prefix install CLASS MovedPrefix)
  tenon_script_test(install.packages install CLASS Packages CONFIGURATIONS Slow)
  foreach(way fetch_content pip_install cargo_install cargo_build)
    tenon_script_test(install.${way} install CLASS FromGit.test_${way} CONFIGURATIONS Slow)
  endforeach()
endif()

if(TENON_BUILD_TOOL)
  tenon_script_test(abi.pins pins LAUNCHER "${PROJECT_SOURCE_DIR}/tools/run" python)
  set_tests_properties(abi.pins PROPERTIES
    LABELS "abi;script" ENVIRONMENT_MODIFICATION "TENON_LIBRARY=set:$<TARGET_FILE:tenon>")
endif()

if(TENON_BUILD_TOOL AND TENON_INSTALL)
  tenon_script_test(manual.pages manual/main LAUNCHER "${PROJECT_SOURCE_DIR}/tools/run" python)
  set_tests_properties(manual.pages PROPERTIES LABELS "manual;script")
  set_property(TEST manual.pages PROPERTY ENVIRONMENT_MODIFICATION
    "TENON_LIBRARY=set:$<TARGET_FILE:tenon>"
    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/stand-in")

  tenon_script_test(promises.first_release promises/main CONFIGURATIONS Slow
    LAUNCHER "${PROJECT_SOURCE_DIR}/tools/run" python)
  set_tests_properties(promises.first_release PROPERTIES
    ENVIRONMENT_MODIFICATION "TENON_LIBRARY=set:$<TARGET_FILE:tenon>")
endif()
