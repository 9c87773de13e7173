cmake_minimum_required(VERSION 3.24)
project(ferrule VERSION 0.2.0 LANGUAGES CXX)

option(FERRULE_TESTS "Build the tests" OFF)
option(FERRULE_CLI "Build the ferrule program" ON)
option(FERRULE_PYTHON "Build the Python extension" OFF)
set(FERRULE_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/rooms.cmake)

ferrule_room(base)
ferrule_room(graph USES base)
ferrule_room(ops USES graph)
ferrule_room(onnx USES ops LINKS ferrule::protozero)
ferrule_room(passes USES ops)
ferrule_room(runtime USES ops)
ferrule_room(cpu USES runtime LINKS ferrule::highway)
ferrule_room(session USES onnx passes cpu)
ferrule_library()

include(cmake/front_ends.cmake OPTIONAL)
include(cmake/python_drop_in.cmake)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
