# Installs the library, and what CMake and pkg-config find it by. No installed file names the
# prefix, so it can be moved. `lib` is always called that, since the parts find each other there.
if(SKBUILD)  # A wheel has nothing for a C++ compiler, and the licence in its metadata.
  install(TARGETS ferrule_shared RUNTIME DESTINATION ${FERRULE_BIN}
          LIBRARY DESTINATION lib NAMELINK_SKIP ARCHIVE EXCLUDE_FROM_ALL)
  if(MINGW)
    install(FILES NOTICE-mingw DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
  return()
endif()

# The modules are inside the static library. Its users need only what those link from the system.
get_target_property(system_libraries ferrule_static LINK_LIBRARIES)
foreach(library IN LISTS system_libraries)
  if(library MATCHES "^ferrule_")
    get_target_property(further ${library} LINK_LIBRARIES)
    list(APPEND system_libraries ${further})
  endif()
endforeach()
list(FILTER system_libraries EXCLUDE REGEX "^ferrule_|::|-NOTFOUND$")
list(REMOVE_DUPLICATES system_libraries)
get_target_property(when_built ferrule_static INTERFACE_LINK_LIBRARIES)
set_property(TARGET ferrule_static PROPERTY INTERFACE_LINK_LIBRARIES
  "$<BUILD_INTERFACE:${when_built}>" "$<INSTALL_INTERFACE:Threads::Threads;${system_libraries}>")

install(TARGETS ferrule_shared ferrule_static EXPORT ferrule-targets
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib
  INCLUDES DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ferrule DESTINATION include)

include(CMakePackageConfigHelpers)
set(generated ${PROJECT_BINARY_DIR}/package)
write_basic_package_version_file(${generated}/ferrule-config-version.cmake
  COMPATIBILITY SameMinorVersion)  # As in the shared library's name.
install(EXPORT ferrule-targets NAMESPACE ferrule:: DESTINATION lib/cmake/ferrule)
install(FILES cmake/ferrule-config.cmake ${generated}/ferrule-config-version.cmake
  DESTINATION lib/cmake/ferrule)

function(ferrule_pkg_config name)
  list(JOIN ARGN " " libraries)
  configure_file(cmake/ferrule.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()
list(TRANSFORM system_libraries PREPEND -l)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  list(APPEND system_libraries -pthread -Wl,-z,nodelete)
endif()
ferrule_pkg_config(ferrule -lferrule)
ferrule_pkg_config(ferrule-static -lferrule_static ${system_libraries})

install(FILES LICENSE NOTICE DESTINATION share/doc/ferrule)
if(MINGW)
  install(FILES NOTICE-mingw DESTINATION share/doc/ferrule)
endif()
