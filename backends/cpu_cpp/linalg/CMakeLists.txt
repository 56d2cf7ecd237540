# OpenBLAS picks its own instruction set, so these kernels are built once.
add_library(kernels_linalg MODULE kernels.cpp openblas.cpp)
target_include_directories(kernels_linalg PRIVATE ../src)
target_link_libraries(kernels_linalg PRIVATE oarlock_abi ${CMAKE_DL_LIBS})
# Most time goes to LAPACK, and -O2 builds sooner. The loops over small matrices must still unroll.
target_compile_options(kernels_linalg PRIVATE -O2 $<$<CXX_COMPILER_ID:GNU>:-fpeel-loops>)
install(TARGETS kernels_linalg DESTINATION oarlock_cpu)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util; print(importlib.util.find_spec('scipy_openblas32').submodule_search_locations[0])"
  OUTPUT_VARIABLE openblas_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(GLOB openblas_files "${openblas_dir}/lib/*${CMAKE_SHARED_LIBRARY_SUFFIX}*")
install(PROGRAMS ${openblas_files} DESTINATION oarlock_cpu/openblas)
