find_package(pybind11 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
pybind11_add_module(_native NO_EXTRAS ${sources})
target_include_directories(_native PRIVATE .)
target_link_libraries(_native PRIVATE oarlock_abi Threads::Threads ${CMAKE_DL_LIBS})
# One translation unit parses pybind11 once, and lets the compiler inline along the hot path.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Its loops run over a handful of axes, so vectorising them only adds set-up. The limit on growth
# by inlining is meant for smaller units than this one.
target_compile_options(_native PRIVATE -fno-tree-vectorize -fno-plt
  $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=100>)
install(TARGETS _native DESTINATION oarlock)
