cmake_minimum_required(VERSION 3.20)
project(oarlock LANGUAGES NONE)

set(system "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}")
if(NOT system MATCHES "^(Linux|Darwin) on (x86_64|aarch64|arm64)$")
  message(FATAL_ERROR "oarlock does not support ${system}. It needs Linux or macOS, on x86-64 or "
                      "64-bit Arm. On Windows, build it within WSL.")
endif()
enable_language(CXX)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "oarlock does not support ${CMAKE_CXX_COMPILER}. It needs a 64-bit GCC or Clang.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The C header: all that a backend may use of the core.
add_library(oarlock_abi INTERFACE)
target_include_directories(oarlock_abi INTERFACE core/oarlock/include)

add_subdirectory(core/native)
add_subdirectory(backends/cpu_cpp)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(backends/cuda)
endif()
