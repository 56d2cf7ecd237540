# Only the launch code is built here, and it needs no toolkit: the kernels are compiled at run time.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(launcher MODULE ${sources})
target_include_directories(launcher PRIVATE src oarlock_cuda/kernels)
target_link_libraries(launcher PRIVATE oarlock_abi Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(launcher PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(launcher PRIVATE -O2)
install(TARGETS launcher DESTINATION oarlock_cuda)
