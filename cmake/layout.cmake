# Where the parts go, and how they find the engine. A wheel has the same layout as any installation,
# with the package's folder for its prefix.

# The stand-ins for other engines lie in a folder of their own, where only `ferrule exec` sends the
# loader.
set(FERRULE_DROP_IN_BUILT ${PROJECT_BINARY_DIR}/drop_in)
set(FERRULE_DROP_IN lib/ferrule)

# A wheel has one engine, which all its parts share. Elsewhere the programs and the drop-in each hold
# their own, so that they can be copied alone. The drop-in shares the Python module's wherever there
# is one, since the two may meet in a process.
set(FERRULE_ENGINE_OF_PROGRAMS ferrule_static)
set(FERRULE_ENGINE_OF_DROP_IN ferrule_static)
set(FERRULE_BIN bin)
if(FERRULE_PYTHON)
  set(FERRULE_ENGINE_OF_DROP_IN ferrule_shared)
endif()
if(SKBUILD)
  set(FERRULE_ENGINE_OF_PROGRAMS ferrule_shared)
  if(WIN32)  # It finds a DLL beside the file that needs it.
    set(FERRULE_BIN ${FERRULE_DROP_IN})
  endif()
endif()

set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Links `target` to the library `engine`. The rest are the paths to `lib` from where it is installed.
function(ferrule_link_engine target engine)
  target_link_libraries(${target} PRIVATE ${engine})
  if(engine STREQUAL "ferrule_static")
    return()
  endif()
  set(paths ${ARGN})
  if(APPLE)
    list(TRANSFORM paths PREPEND @loader_path/)
  else()
    list(TRANSFORM paths PREPEND $ORIGIN/)
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${paths}")
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")  # So that no other ferrule in LD_LIBRARY_PATH comes first.
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endif()
endfunction()

# Gives `target` the place `folder` in the drop-in folder, where it is built and where it is installed.
function(ferrule_place_in_drop_in target folder)
  cmake_path(APPEND FERRULE_DROP_IN_BUILT ${folder} OUTPUT_VARIABLE built)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${built}> RUNTIME_OUTPUT_DIRECTORY $<1:${built}>)
  install(TARGETS ${target} RUNTIME DESTINATION ${FERRULE_DROP_IN}/${folder}
          LIBRARY DESTINATION ${FERRULE_DROP_IN}/${folder} NAMELINK_SKIP ARCHIVE EXCLUDE_FROM_ALL)
  if(FERRULE_CLI)
    add_dependencies(ferrule_cli ${target})
  endif()
endfunction()

# Makes `path` usable from `folder` of the build tree. Windows lets few users make links.
function(ferrule_link_into folder path)
  cmake_path(GET path FILENAME name)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${path} ${folder}/${name} SYMBOLIC RESULT failure)
  if(failure)
    file(COPY ${path} DESTINATION ${folder})
  endif()
endfunction()

# A library of no code, for a name that must exist.
set(FERRULE_NOTHING ${PROJECT_BINARY_DIR}/nothing.cc)
file(CONFIGURE OUTPUT ${FERRULE_NOTHING} CONTENT "")
