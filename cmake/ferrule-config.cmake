# What find_package(ferrule) reads. It defines ferrule::ferrule, the shared library;
# ferrule::static; and ferrule::worker, the program that isolated sessions run in.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
