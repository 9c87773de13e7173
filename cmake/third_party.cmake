# Libraries whose sources are compiled into ferrule's own, so that it needs none of them installed.

set(installed "$ENV{FERRULE_SOURCES}")
if(NOT installed)
  set(installed "$ENV{HOME}/.cache/ferrule/sources")
endif()
set(FERRULE_SOURCES ${installed} CACHE PATH "Libraries' sources, in place of downloads")

# Sets `variable` to the folder of a library's sources. Installed ones come first: PACKAGE is their
# folder's name, which is Debian's, and FILE must be in it. Otherwise the pinned release is fetched.
function(ferrule_sources variable)
  cmake_parse_arguments(ARG "" "PACKAGE;FILE;REPOSITORY;TAG" "" ${ARGN})
  set(folder ${FERRULE_SOURCES}/${ARG_PACKAGE})
  if(NOT EXISTS ${folder}/${ARG_FILE})
    ferrule_fetch(folder ${variable} ${ARG_REPOSITORY} ${ARG_TAG})
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

# Sets `variable` to the words of some files that match `pattern` in full.
function(ferrule_names variable pattern)
  file(GLOB files ${ARGN})
  set(names)
  foreach(file IN LISTS files)
    file(READ ${file} text)
    string(REGEX MATCHALL "[A-Za-z0-9_]+" words "${text}")
    list(FILTER words INCLUDE REGEX "^(${pattern})$")
    list(APPEND names ${words})
  endforeach()
  list(REMOVE_DUPLICATES names)
  set(${variable} ${names} PARENT_SCOPE)
endfunction()

# Compiles SOURCES into the library, for the vision module, which includes <third_party/NAME.h> to
# get the HEADERS. Each of NAMES gets the prefix `ferrule_`, since a program may link both the static
# library and a copy of its own. Generated headers belong in FERRULE_THIRD_PARTY.
set(FERRULE_THIRD_PARTY ${PROJECT_BINARY_DIR}/third_party/include)
function(ferrule_third_party name)
  cmake_parse_arguments(ARG "" "" "SOURCES;INCLUDES;DEFINITIONS;HEADERS;NAMES" ${ARGN})
  set(names ${FERRULE_THIRD_PARTY}/third_party/${name}_names.h)
  list(TRANSFORM ARG_NAMES REPLACE ".+" "#define \\0 ferrule_\\0\n")
  # The definitions are in the header, so that the library and its users agree on them.
  list(TRANSFORM ARG_DEFINITIONS REPLACE "^[^=]+$" "\\0=1")
  list(TRANSFORM ARG_DEFINITIONS REPLACE "^([^=]+)=(.*)$" "#define \\1 \\2\n")
  string(JOIN "" text "#pragma once\n" ${ARG_DEFINITIONS} ${ARG_NAMES})
  file(CONFIGURE OUTPUT ${names} CONTENT "${text}")
  list(TRANSFORM ARG_HEADERS REPLACE ".+" "#include <\\0>\n")
  string(JOIN "" text "#pragma once\n#include \"${name}_names.h\"\n" ${ARG_HEADERS})
  file(CONFIGURE OUTPUT ${FERRULE_THIRD_PARTY}/third_party/${name}.h CONTENT "${text}")

  set(target ferrule_${name})
  add_library(${target} OBJECT ${ARG_SOURCES})
  target_include_directories(${target} SYSTEM PUBLIC ${FERRULE_THIRD_PARTY} ${ARG_INCLUDES})

  # No sanitizer, so that ccache compiles it once for all build trees.
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(FILTER options EXCLUDE REGEX "sanitize|^-g1$|^-Og$")
  if(MSVC)
    list(APPEND options /w /FI${names})
  else()
    list(APPEND options -w "SHELL:-include \"${names}\"")
  endif()
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}" UNITY_BUILD OFF
    C_VISIBILITY_PRESET hidden C_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")

  foreach(user ferrule_vision ferrule_shared ferrule_static)
    target_link_libraries(${user} PRIVATE ${target})
  endforeach()
endfunction()
