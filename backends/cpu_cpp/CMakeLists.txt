find_package(xsimd 14 QUIET)
if(NOT xsimd_FOUND)
  # xsimd is not on PyPI by itself, but pythran's wheel has its headers.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util; print(importlib.util.find_spec('pythran').submodule_search_locations[0])"
    OUTPUT_VARIABLE pythran_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_library(xsimd INTERFACE)
  target_include_directories(xsimd SYSTEM INTERFACE "${pythran_dir}")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)

# Long formulas need GCC to interleave independent vectors, which on x86 it does only if asked.
set_source_files_properties(
  src/channels_last/ends.cpp
  src/loops/attention_blocks.cpp src/kernels/attention_gradient.cpp src/kernels/maths.cpp
  src/kernels/normalisation.cpp src/kernels/recurrence.cpp src/kernels/training.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# The same sources make one library for each instruction set. In a single library the linker could
# hand the baseline an inline function that was compiled for AVX.
function(add_kernel_library isa)
  add_library(kernels_${isa} MODULE ${sources})
  target_include_directories(kernels_${isa} PRIVATE src)
  target_link_libraries(kernels_${isa} PRIVATE oarlock_abi xsimd)
  # No contraction, so that a loop's vector body and its tail round alike. None of these flags
  # changes an IEEE result.
  target_compile_options(kernels_${isa} PRIVATE
    -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing -fwrapv ${ARGN})
  target_precompile_headers(kernels_${isa} PRIVATE <xsimd/xsimd.hpp>)
  install(TARGETS kernels_${isa} DESTINATION oarlock_cpu)
endfunction()

add_kernel_library(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernel_library(avx2 -mavx2 -mfma)
  add_kernel_library(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma)
  # GCC 12 warns of the deliberately undefined values inside its own intrinsics.
  target_compile_options(kernels_avx512 PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endif()

add_subdirectory(linalg)

Python_add_library(_processor MODULE WITH_SOABI processor.cpp)
install(TARGETS _processor DESTINATION oarlock_cpu)
