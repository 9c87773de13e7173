# A module is a folder of src/. It may include the public headers, itself, the modules that it USES and
# those that they use; the build fails on any other include. Its OPTIONAL subfolders are checked in
# the same way, but it is left to others to add their sources.
function(ferrule_module name)
  cmake_parse_arguments(ARG "" "" "USES;LINKS;OPTIONAL" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.h)

  set(modules ${name})
  foreach(used IN LISTS ARG_USES)
    get_target_property(further ferrule_${used} FERRULE_MODULES)
    list(APPEND modules ${further})
  endforeach()
  list(REMOVE_DUPLICATES modules)

  string(JOIN "|" allowed ferrule ${modules})
  set(stamp ${PROJECT_BINARY_DIR}/${name}.includes-checked)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${files} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DALLOWED=${allowed} -DSTAMP=${stamp}
            -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake
    COMMENT "Checking the includes of src/${name}")

  # Highway has each of these include itself, so they cannot be joined to others.
  file(GLOB vectorised ${folder}/simd/*.cc)
  set_source_files_properties(${vectorised} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  foreach(optional IN LISTS ARG_OPTIONAL)
    file(GLOB_RECURSE left_out ${folder}/${optional}/*)
    list(REMOVE_ITEM files ${left_out})
  endforeach()

  add_library(ferrule_${name} OBJECT ${files} ${stamp})
  set_target_properties(ferrule_${name} PROPERTIES FERRULE_MODULES "${modules}" LINKER_LANGUAGE CXX)
  target_include_directories(ferrule_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ferrule_${name} PUBLIC ferrule::fmt Threads::Threads ${ARG_LINKS})
  if(WIN32)
    target_compile_definitions(ferrule_${name} PRIVATE FERRULE_EXPORTS)
  endif()
endfunction()

# Gives `target` the code of a module and of all that it uses.
function(ferrule_link_modules target module)
  get_target_property(modules ferrule_${module} FERRULE_MODULES)
  list(TRANSFORM modules PREPEND ferrule_)
  target_link_libraries(${target} PRIVATE ${modules})
endfunction()

# The library, shared as ferrule::ferrule and static as ferrule::static.
function(ferrule_library)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/session/version.cc PROPERTIES
    COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
  # A test finds the process-wide state by this file's name.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/session/process.cc PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(ferrule_shared SHARED)
  add_library(ferrule_static STATIC)
  foreach(target ferrule_shared ferrule_static)
    ferrule_link_modules(${target} session)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_compile_features(${target} PUBLIC cxx_std_20)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  endforeach()
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # A session's threads may outlive dlclose, so whatever holds their code must stay loaded.
    target_link_options(ferrule_shared PRIVATE LINKER:-z,nodelete)
    target_link_options(ferrule_static INTERFACE LINKER:-z,nodelete)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(ferrule_shared PRIVATE LINKER:--version-script=${exports})
    set_target_properties(ferrule_shared PROPERTIES LINK_DEPENDS ${exports})
  endif()
  set_target_properties(ferrule_shared PROPERTIES
    OUTPUT_NAME ferrule SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  set_target_properties(ferrule_shared PROPERTIES EXPORT_NAME ferrule)
  set_target_properties(ferrule_static PROPERTIES EXPORT_NAME static)
  add_library(ferrule::ferrule ALIAS ferrule_shared)
  add_library(ferrule::static ALIAS ferrule_static)
endfunction()
