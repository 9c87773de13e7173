# ferrule-worker, the program that isolated sessions run in. The library looks for it beside the
# file that holds its own code, and in lib/ferrule of that file's prefix.

ferrule_module(worker USES session OPTIONAL program)

add_executable(ferrule_worker_program ${PROJECT_SOURCE_DIR}/src/worker/program/main.cc)
set_target_properties(ferrule_worker_program PROPERTIES OUTPUT_NAME ferrule-worker EXPORT_NAME worker)
add_executable(ferrule::worker ALIAS ferrule_worker_program)

if(SKBUILD)
  target_link_libraries(ferrule_shared PRIVATE ferrule_worker)
  target_include_directories(ferrule_worker_program PRIVATE ${PROJECT_SOURCE_DIR}/src)
  ferrule_link_engine(ferrule_worker_program ferrule_shared ..)
  install(TARGETS ferrule_worker_program DESTINATION ${FERRULE_DROP_IN})
  return()
endif()

ferrule_link_modules(ferrule_worker_program worker)
add_dependencies(ferrule_shared ferrule_worker_program)
add_dependencies(ferrule_static ferrule_worker_program)
install(TARGETS ferrule_worker_program EXPORT ferrule-targets DESTINATION ${FERRULE_DROP_IN})

# The other folders of the build tree that hold the library's code.
set(folders drop_in)
if(FERRULE_TESTS AND NOT WIN32)
  list(APPEND folders tests tests/ort tests/session)
endif()
foreach(folder IN LISTS folders)
  set(folder ${PROJECT_BINARY_DIR}/${folder})
  add_custom_command(TARGET ferrule_worker_program POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${CMAKE_COMMAND} -E $<IF:$<BOOL:${WIN32}>,copy,create_symlink>
            $<TARGET_FILE:ferrule::worker> ${folder}/$<TARGET_FILE_NAME:ferrule::worker>)
endforeach()
