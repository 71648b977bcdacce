cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "An engine for DeepSeek V4.1 Flash, a slow reference, and the proof that they agree")

option(LOCKSTEP_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_FUZZ "With Clang and LOCKSTEP_SANITIZE: build lockstep_fuzz" OFF)
option(LOCKSTEP_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# Parsing the libraries' headers is most of the compile time, so a few files are compiled together,
# and names in a folder's unnamed namespaces must differ. Builds that nobody edits in take more.
option(CMAKE_UNITY_BUILD "Compile several files as one unit" ON)
set(LOCKSTEP_FILES_PER_UNIT 4 CACHE STRING "How many source files are compiled together")
set(CMAKE_UNITY_BUILD_BATCH_SIZE ${LOCKSTEP_FILES_PER_UNIT})
if(LOCKSTEP_FILES_PER_UNIT GREATER 16)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)  # They would save nothing, and clang-tidy cannot read them.
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The arithmetic depends on the first: the compiler must fuse no multiply-add of its own.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64" AND NOT APPLE)
  # Highway's NEON target names these extensions, and GCC inlines only between equal targets. No
  # cryptographic instruction is used.
  add_compile_options(-march=armv8-a+crypto)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC 12 warns wrongly about "text" + std::string.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-dangling-reference)  # It takes what a Field returns for the Field's own.
endif()
if(LOCKSTEP_WERROR)
  add_compile_options(-Werror)
endif()
if(LOCKSTEP_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  # AddressSanitizer reports the accesses that these would, and they make the code twice as large.
  add_compile_options(-fno-sanitize=null,object-size,pointer-overflow)
  add_link_options(-fsanitize=address,undefined)
  set_property(SOURCE kernels/cuda/sim/grid_test.cc PROPERTY COMPILE_DEFINITIONS LOCKSTEP_SANITIZE)
endif()

if(LOCKSTEP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(GNUInstallDirs)
include(cmake/engine_dependencies.cmake)
if(PKG_CONFIG_FOUND)
  pkg_search_module(hdf5 QUIET IMPORTED_TARGET hdf5-serial hdf5)
  pkg_check_modules(cli11 QUIET IMPORTED_TARGET CLI11)
  foreach(module hdf5 cli11)
    if(NOT ${module}_FOUND)
      list(APPEND lockstep_lacks ${module})
    endif()
  endforeach()
endif()
if(lockstep_lacks)
  list(JOIN lockstep_lacks ", " lockstep_lacks)
  message(FATAL_ERROR "Not found: ${lockstep_lacks}. In a checkout, scripts/lockstep installs what "
                      "is needed. environment.yml lists the packages of conda-forge.")
endif()

# A folder is a library of its sources, less tests, benchmarks and what cmake/cuda.cmake chooses.
# It uses only what it names.
function(lockstep_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(folder STREQUAL "model")
    # Programs link three installed archives, so base/ goes into the first of them.
    file(GLOB base_sources CONFIGURE_DEPENDS base/*.cc)
    list(PREPEND sources ${base_sources})
  endif()
  list(FILTER sources EXCLUDE REGEX "(_test|_bench|_fuzz|/no_gpu|/cuda/gpu/[a-z_]+)\\.cc$")
  add_library(lockstep_${folder} STATIC ${sources})
  target_include_directories(lockstep_${folder} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_features(lockstep_${folder} PUBLIC cxx_std_20)
  set_target_properties(lockstep_${folder} PROPERTIES EXPORT_NAME ${folder})
  add_library(lockstep::${folder} ALIAS lockstep_${folder})
  target_link_libraries(lockstep_${folder} PUBLIC ${ARGN})
endfunction()

lockstep_library(model PkgConfig::lockstep_fmt PkgConfig::lockstep_nlohmann_json
                 PkgConfig::lockstep_libutf8proc PkgConfig::lockstep_libxxhash)
lockstep_library(reference lockstep_model Threads::Threads)
lockstep_library(kernels lockstep_model PkgConfig::lockstep_libhwy Threads::Threads
                 lockstep::boost_context)
include(cmake/cuda.cmake)
lockstep_library(engine lockstep_kernels)
lockstep_library(golden lockstep_model PkgConfig::hdf5)
lockstep_library(reports lockstep_model)
# Reports name the commit. That is looked up in each build, and compiled only when it has changed.
set(commit_source ${PROJECT_BINARY_DIR}/commit.cc)
add_custom_target(lockstep_commit BYPRODUCTS ${commit_source} VERBATIM
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUT=${commit_source}
                          -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake)
target_sources(lockstep_reports PRIVATE ${commit_source})
set_source_files_properties(${commit_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(lockstep_reports PRIVATE -O0)  # Nothing in it is hot, and it is slow to optimise.
lockstep_library(harness lockstep_engine lockstep_reference lockstep_golden lockstep_reports)
lockstep_library(suites lockstep_harness)
lockstep_library(bench lockstep_suites)
lockstep_library(faults lockstep_bench)
foreach(folder suites bench faults)
  target_compile_options(lockstep_${folder} PRIVATE -O1)  # Little in them is hot.
endforeach()
# Small units need these, or most of the build would go into parsing them again and again.
set(slow_headers <algorithm> <filesystem> <functional> <map> <set> <fmt/format.h> <nlohmann/json.hpp>)
foreach(folder model engine reports harness suites)
  target_precompile_headers(lockstep_${folder} PRIVATE ${slow_headers})
endforeach()
foreach(folder bench faults)
  target_precompile_headers(lockstep_${folder} REUSE_FROM lockstep_suites)
endforeach()
if(LOCKSTEP_SANITIZE)
  # Nothing in these is hot, and with sanitizers they are slow to optimise.
  foreach(folder golden harness suites bench faults)
    target_compile_options(lockstep_${folder} PRIVATE -O0)
  endforeach()
endif()
# Highway includes this file once for each instruction set.
set_source_files_properties(kernels/cpu/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# These define CUDA's keywords as macros, and read words of any type from bytes, as kernels do.
set_source_files_properties(kernels/cuda/sim/entrances.cc kernels/cuda/sim/grid_test.cc PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-Wno-unknown-pragmas;-fno-strict-aliasing")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # These passes reorder the indexer's integer sums until they no longer fit the registers.
  set_source_files_properties(kernels/cpu/kernels.cc PROPERTIES COMPILE_OPTIONS
                              "-fno-tree-reassoc;-fno-tree-ter")
  # The reference's loops are plain, and rely on the compiler for their speed.
  target_compile_options(lockstep_reference PRIVATE -fvect-cost-model=dynamic)
  target_compile_options(lockstep_model PRIVATE -fvect-cost-model=dynamic)
endif()
if(LOCKSTEP_SANITIZE)
  # With these, each vector operation would keep its operands in memory.
  set_property(SOURCE kernels/cpu/kernels.cc APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=alignment,vptr -fno-sanitize-address-use-after-scope)
endif()

file(RELATIVE_PATH data_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/lockstep)
file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(lockstep ${sources})
target_link_libraries(lockstep PRIVATE lockstep_faults PkgConfig::cli11)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}"
                           LOCKSTEP_SOURCE="${PROJECT_SOURCE_DIR}"
                           LOCKSTEP_DATA_FROM_BIN="${data_from_bin}")
# Nothing in cli/ is hot, and its parser is slow to optimise.
target_compile_options(lockstep PRIVATE -O1)
target_precompile_headers(lockstep PRIVATE ${slow_headers} <CLI/CLI.hpp>)

set(MPI_CXX_SKIP_MPICXX ON)
if(NOT LOCKSTEP_SANITIZE AND NOT CMAKE_CROSSCOMPILING AND NOT SKBUILD)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS cli/mpi/*.cc)
  add_executable(lockstep-mpi ${sources})
  target_link_libraries(lockstep-mpi PRIVATE lockstep_engine MPI::MPI_CXX)
  add_dependencies(lockstep lockstep-mpi)
endif()

foreach(example example batch_example)
  add_executable(lockstep_adapter_${example} EXCLUDE_FROM_ALL adapter/${example}.cc)
  target_link_libraries(lockstep_adapter_${example} PRIVATE lockstep_engine)
  target_compile_options(lockstep_adapter_${example} PRIVATE -O0)
endforeach()

add_executable(lockstep_state_bench EXCLUDE_FROM_ALL bench/micro/state_bench.cc)
target_link_libraries(lockstep_state_bench PRIVATE lockstep_harness)

pkg_check_modules(benchmark QUIET IMPORTED_TARGET benchmark)
pkg_check_modules(openblas QUIET IMPORTED_TARGET openblas)
if(benchmark_FOUND AND openblas_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS bench/micro/*_bench.cc)
  list(FILTER sources EXCLUDE REGEX /state_bench.cc$)
  add_executable(lockstep_speed EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(lockstep_speed PRIVATE lockstep_bench PkgConfig::benchmark PkgConfig::openblas)
endif()

# It links only with LOCKSTEP_FUZZ, but is always declared, so that it is linted.
add_executable(lockstep_fuzz EXCLUDE_FROM_ALL tests/fuzz/main_fuzz.cc)
target_link_libraries(lockstep_fuzz PRIVATE lockstep_bench)
if(LOCKSTEP_FUZZ)
  target_sources(lockstep_fuzz PRIVATE tests/fuzz/targets_fuzz.cc)
  target_link_options(lockstep_fuzz PRIVATE -fsanitize=fuzzer)
endif()

include(cmake/install.cmake)

if(LOCKSTEP_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*_test.cc model/*_test.cc reference/*_test.cc
       kernels/*_test.cc engine/*_test.cc golden/*_test.cc reports/*_test.cc harness/*_test.cc
       suites/*_test.cc bench/*_test.cc faults/*_test.cc tests/*_test.cc)
  add_executable(lockstep_tests ${sources} tests/fuzz/targets_fuzz.cc)
  target_link_libraries(lockstep_tests PRIVATE lockstep_faults GTest::gmock GTest::gtest_main)
  target_compile_definitions(lockstep_tests PRIVATE LOCKSTEP_TESTDATA="${PROJECT_SOURCE_DIR}/testdata")
  target_compile_options(lockstep_tests PRIVATE -O0)
  target_precompile_headers(lockstep_tests PRIVATE ${slow_headers} <gmock/gmock.h>)
  include(cmake/ctest.cmake)
endif()
