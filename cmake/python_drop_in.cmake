# What `ferrule exec` needs in the drop-in folder beside libonnxruntime: a folder for PYTHONPATH,
# and a module for LD_AUDIT. Nothing is installed where Python or the loader looks by itself.

set(built ${PROJECT_BINARY_DIR}/drop_in)
set(installed lib/ferrule)
if(SKBUILD)
  set(installed ${SKBUILD_DATA_DIR}/${installed})
endif()
set(stand_in ${PROJECT_SOURCE_DIR}/python/ferrule/_drop_in)

# Makes `path` usable from `folder` of the build tree. Windows lets few users make links.
function(link_into folder path)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${folder}/${name} SYMBOLIC RESULT failure)
  if(failure)
    file(COPY ${path} DESTINATION ${folder})
  endif()
endfunction()

if(FERRULE_PYTHON)
  link_into(${PROJECT_BINARY_DIR}/python/ferrule ${stand_in})
endif()

if(FERRULE_CLI)
  # Programs look for a package's metadata before they import it. It has the older, one-file form,
  # since a wheel is built without any .dist-info folder but its own.
  file(GLOB metadata CONFIGURE_DEPENDS ${stand_in}/*.egg-info)
  set(stub ${PROJECT_SOURCE_DIR}/cli/exec/python/onnxruntime.py)
  install(FILES ${stub} ${metadata} DESTINATION ${installed}/python)

  set(linked ${stub} ${metadata})
  if(FERRULE_PYTHON)  # Where it is built, ferrule needs no installing.
    list(APPEND linked ${PROJECT_BINARY_DIR}/python/ferrule)
  endif()
  file(REMOVE_RECURSE ${built}/python)
  file(MAKE_DIRECTORY ${built}/python)
  foreach(path IN LISTS linked)
    link_into(${built}/python ${path})
  endforeach()

  include(CheckCXXSymbolExists)
  if(UNIX)
    check_cxx_symbol_exists(__GLIBC__ link.h FERRULE_HAS_GLIBC)
  endif()
  if(FERRULE_HAS_GLIBC)
    add_library(ferrule_redirect MODULE ${PROJECT_SOURCE_DIR}/cli/exec/redirect.cc)
    set_target_properties(ferrule_redirect PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${built}>)
    target_link_options(ferrule_redirect PRIVATE LINKER:--as-needed)
    target_link_libraries(ferrule_redirect PRIVATE ${CMAKE_DL_LIBS})
    install(TARGETS ferrule_redirect DESTINATION ${installed})
    add_dependencies(ferrule_cli ferrule_redirect)
  endif()
endif()
