# A user's project. It takes ferrule from FERRULE_SOURCE if that is set, or else as it is installed.
cmake_minimum_required(VERSION 3.24)
project(outside LANGUAGES CXX)

if(FERRULE_SOURCE)
  add_subdirectory(${FERRULE_SOURCE} ferrule EXCLUDE_FROM_ALL)
else()
  find_package(ferrule ${WANTED_VERSION} REQUIRED)
endif()

add_executable(with_shared main.cc)
target_link_libraries(with_shared PRIVATE ferrule::ferrule)

add_executable(with_static main.cc)
target_link_libraries(with_static PRIVATE ferrule::static)
add_custom_command(TARGET with_static POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:ferrule::worker> $<TARGET_FILE_DIR:with_static>)
