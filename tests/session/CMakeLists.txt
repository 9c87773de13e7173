# What session_test needs beyond its own files: shared helpers, and programs for it to start.

add_library(session_support STATIC support/models.cc support/process.cc
  support/process_$<IF:$<BOOL:${WIN32}>,windows,posix>.cc)
set_target_properties(session_support PROPERTIES UNITY_BUILD OFF)
target_include_directories(session_support PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(session_support PRIVATE ferrule::protozero $<$<BOOL:${WIN32}>:ntdll>)
target_compile_definitions(session_support PUBLIC FERRULE_SANITIZE="${FERRULE_SANITIZE}")

function(session_program name)
  add_executable(${name} programs/${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

session_program(scenarios session_support ferrule::static ${CMAKE_DL_LIBS})
session_program(plugin_host Threads::Threads ${CMAKE_DL_LIBS})
session_program(allocation_test session_support ferrule::static ferrule::protozero GTest::gmock_main)
add_test(NAME allocation COMMAND allocation_test --gtest_brief=1)

add_library(shared_plugin MODULE programs/plugin.cc)
add_library(static_plugin MODULE programs/plugin.cc)
target_link_libraries(shared_plugin PRIVATE session_support ferrule::ferrule)
target_link_libraries(static_plugin PRIVATE session_support ferrule::static)
add_library(offenders STATIC programs/offenders.cc)

add_dependencies(session_test scenarios plugin_host shared_plugin static_plugin offenders)
target_link_libraries(session_test PRIVATE session_support)
target_compile_definitions(session_test PRIVATE
  SCENARIOS="$<TARGET_FILE:scenarios>"
  PLUGIN_HOST="$<TARGET_FILE:plugin_host>"
  SHARED_PLUGIN="$<TARGET_FILE:shared_plugin>"
  STATIC_PLUGIN="$<TARGET_FILE:static_plugin>"
  LIBRARY="$<TARGET_FILE:ferrule_static>"
  OFFENDERS="$<TARGET_FILE:offenders>"
  NM="${CMAKE_NM}")
