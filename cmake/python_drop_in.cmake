# What `ferrule exec` needs in the drop-in folder for Python: a folder for PYTHONPATH. Nothing is
# installed where Python looks by itself.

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
  set(modules
    ${PROJECT_SOURCE_DIR}/cli/exec/python/onnxruntime.py
    ${PROJECT_SOURCE_DIR}/cli/exec/python/sitecustomize.py
    ${PROJECT_SOURCE_DIR}/python/ferrule/_onnxruntime_finder.py)
  install(FILES ${modules} DESTINATION ${installed}/python)
  # The metadata has the older, one-file form, since a wheel is built without any .dist-info folder
  # but its own.
  install(DIRECTORY ${stand_in}/package-metadata DESTINATION ${installed}/python)

  set(linked ${modules} ${stand_in}/package-metadata)
  if(FERRULE_PYTHON)  # Where it is built, ferrule needs no installing.
    list(APPEND linked ${PROJECT_BINARY_DIR}/python/ferrule)
  endif()
  file(REMOVE_RECURSE ${built}/python)
  file(MAKE_DIRECTORY ${built}/python)
  foreach(path IN LISTS linked)
    link_into(${built}/python ${path})
  endforeach()
endif()
