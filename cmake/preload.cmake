# What `ferrule exec` needs in the drop-in folder for glibc's loader: the library for LD_PRELOAD, and
# the names of older releases for LD_LIBRARY_PATH. cli/exec.cc explains the entry in LD_PRELOAD.

include(CheckCXXSourceCompiles)
include(CheckCXXSymbolExists)
include(CMakePushCheckState)
if(FERRULE_CLI AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  check_cxx_symbol_exists(__GLIBC__ link.h FERRULE_HAS_GLIBC)
endif()
if(NOT FERRULE_CLI OR NOT FERRULE_HAS_GLIBC)
  return()
endif()

set(built ${FERRULE_DROP_IN_BUILT})
set(versions LINKER:--version-script=${PROJECT_BINARY_DIR}/onnxruntime.map)

# A library that other people's programs load, whichever way ferrule itself is built.
function(drop_in_module target source)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${built}> UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF
    LINK_DEPENDS ${PROJECT_BINARY_DIR}/onnxruntime.map)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  install(TARGETS ${target} DESTINATION ${FERRULE_DROP_IN})
  add_dependencies(ferrule_cli ${target})
endfunction()

# Gives `file` one more name. A wheel holds the link as a copy.
function(drop_in_link file name)
  file(CREATE_LINK ${file} ${built}/${name} SYMBOLIC)
  install(FILES ${built}/${name} DESTINATION ${FERRULE_DROP_IN})
endfunction()

file(CONFIGURE OUTPUT ${built}/before-libasan.so/README CONTENT
  "`ferrule exec` names its preloaded library by way of this folder, so that programs built with
AddressSanitizer start.\n")
install(DIRECTORY ${built}/before-libasan.so DESTINATION ${FERRULE_DROP_IN})

drop_in_module(ferrule_preload ${PROJECT_SOURCE_DIR}/cli/exec/preload.cc)
# Its dlopen relies on a tail call.
target_compile_options(ferrule_preload PRIVATE -O2 -foptimize-sibling-calls -fno-exceptions)
target_link_options(ferrule_preload PRIVATE
  ${versions} LINKER:-soname,libonnxruntime.so.1 LINKER:--as-needed LINKER:-z,lazy)
target_link_libraries(ferrule_preload PRIVATE ${CMAKE_DL_LIBS})

# What glibc may put for $PLATFORM.
set(platforms)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(platforms aarch64)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(platforms x86_64 haswell xeon_phi)
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_FLAGS "-m32 -nostdlib -shared")
  check_cxx_source_compiles("" FERRULE_BUILDS_I686)
  cmake_pop_check_state()
  if(FERRULE_BUILDS_I686)
    drop_in_module(ferrule_preload_i686 ${FERRULE_NOTHING})
    set_target_properties(ferrule_preload_i686 PROPERTIES
      OUTPUT_NAME ferrule_preload SUFFIX .so.i686)
    target_compile_options(ferrule_preload_i686 PRIVATE -m32)
    target_link_options(ferrule_preload_i686 PRIVATE -m32 -nostdlib)
  endif()
endif()
# A shell or make that reads the entry as its own text puts nothing there.
foreach(platform IN LISTS platforms ITEMS "")
  drop_in_link(libferrule_preload.so libferrule_preload.so.${platform})
endforeach()

# Early releases had their whole version in the soname. A program that is linked to one starts
# without it, on a library that is empty but for its link to ours.
drop_in_module(ferrule_alias ${FERRULE_NOTHING})
set_target_properties(ferrule_alias PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../../.." BUILD_WITH_INSTALL_RPATH ON)  # The second is from `capi`.
target_link_options(ferrule_alias PRIVATE ${versions} LINKER:--no-as-needed -nostdlib)
target_link_libraries(ferrule_alias PRIVATE ferrule_ort)
set(minor 0)
foreach(last_patch 0 2 0 1 0 3 0 2 2 1 0 1 1 1 1 1 3 3 2 2)  # Of 1.0, 1.1 and so on.
  foreach(patch RANGE ${last_patch})
    drop_in_link(libferrule_alias.so libonnxruntime.so.1.${minor}.${patch})
  endforeach()
  math(EXPR minor "${minor} + 1")
endforeach()
file(CREATE_LINK ../../../libferrule_alias.so ${built}/python/onnxruntime/capi/libonnxruntime.so SYMBOLIC)
if(SKBUILD)  # Elsewhere this name is a link to the engine.
  install(FILES $<TARGET_FILE:ferrule_alias> DESTINATION ${FERRULE_DROP_IN} RENAME libonnxruntime.so)
endif()
