# What find_package(ferrule) reads. It defines ferrule::ferrule, the shared library, and
# ferrule::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
