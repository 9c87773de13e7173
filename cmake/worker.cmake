# ferrule-worker, the program that isolated sessions run in. The library looks for it beside the
# file that holds its own code, and in lib/ferrule of that file's prefix.

add_executable(ferrule_worker
  ${PROJECT_SOURCE_DIR}/src/worker/main.cc ${PROJECT_SOURCE_DIR}/src/worker/server.cc)
ferrule_link_modules(ferrule_worker session)
set_target_properties(ferrule_worker PROPERTIES OUTPUT_NAME ferrule-worker EXPORT_NAME worker)
add_executable(ferrule::worker ALIAS ferrule_worker)
add_dependencies(ferrule_shared ferrule_worker)
add_dependencies(ferrule_static ferrule_worker)

# The other folders of the build tree that hold the library's code.
set(folders drop_in python/ferrule)
if(FERRULE_TESTS AND NOT WIN32)
  list(APPEND folders tests tests/session)
endif()
foreach(folder IN LISTS folders)
  set(folder ${PROJECT_BINARY_DIR}/${folder})
  add_custom_command(TARGET ferrule_worker POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${CMAKE_COMMAND} -E $<IF:$<BOOL:${WIN32}>,copy,create_symlink>
            $<TARGET_FILE:ferrule_worker> ${folder}/$<TARGET_FILE_NAME:ferrule_worker>)
endforeach()

if(SKBUILD)
  # Where a wheel's data folder goes is the installer's choice, so the package has its own.
  install(TARGETS ferrule_worker DESTINATION ferrule)
  install(TARGETS ferrule_worker DESTINATION ${SKBUILD_DATA_DIR}/lib/ferrule)
else()
  install(TARGETS ferrule_worker EXPORT ferrule-targets DESTINATION lib/ferrule)
endif()
