# The Python package, and the folder that `ferrule exec` puts in PYTHONPATH. Nothing of that folder is
# installed where Python looks by itself.

set(package_sources ${PROJECT_SOURCE_DIR}/python/ferrule)
set(package ${PROJECT_BINARY_DIR}/python/ferrule)

if(FERRULE_PYTHON)
  if(NOT TARGET Python::Module)  # A cross build brings its own.
    find_package(Python 3.10 REQUIRED
      COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
  endif()
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)

  # A wheel for Python 3.12 has the stable ABI, and so serves every later one.
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/native/*.cc)
  nanobind_add_module(ferrule_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
  get_target_property(nanobind ferrule_python LINK_LIBRARIES)
  list(FILTER nanobind INCLUDE REGEX "^nanobind")
  set_target_properties(${nanobind} PROPERTIES UNITY_BUILD OFF)
  set_target_properties(ferrule_python PROPERTIES
    OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
  target_link_libraries(ferrule_python PRIVATE ferrule_trt Python::NumPy)
  ferrule_link_engine(ferrule_python ferrule_shared lib)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(ferrule_python PRIVATE LINKER:--exclude-libs,ALL)
  endif()
  if(SKBUILD)
    install(TARGETS ferrule_python DESTINATION .)
    install(FILES python/_ferrule_program.py DESTINATION ${SKBUILD_PLATLIB_DIR})
  endif()

  # Links to the Python files make the package importable where it is built.
  file(GLOB modules CONFIGURE_DEPENDS ${package_sources}/*.py)
  foreach(folder IN ITEMS _compare _drop_in _serve tensorrt)
    list(APPEND modules ${package_sources}/${folder})
  endforeach()
  foreach(path IN LISTS modules)
    ferrule_link_into(${package} ${path})
  endforeach()
  file(WRITE ${PROJECT_BINARY_DIR}/python/interpreter "${Python_EXECUTABLE}")  # For the program.
endif()

if(FERRULE_CLI)
  file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/exec/python/*.py)
  list(APPEND modules ${package_sources}/_stand_in_finder.py)
  install(FILES ${modules} DESTINATION ${FERRULE_DROP_IN}/python)
  # The metadata has the older, one-file form, since a wheel is built without any .dist-info folder
  # but its own.
  set(metadata ${package_sources}/_drop_in/package-metadata)
  install(DIRECTORY ${metadata} DESTINATION ${FERRULE_DROP_IN}/python)

  if(FERRULE_PYTHON)  # Where it is built, ferrule needs no installing.
    list(APPEND modules ${package})
  endif()
  file(REMOVE_RECURSE ${FERRULE_DROP_IN_BUILT}/python)
  foreach(path IN LISTS modules metadata)
    ferrule_link_into(${FERRULE_DROP_IN_BUILT}/python ${path})
  endforeach()

  # Programs look for the C library in this package's `capi`. cmake/preload.cmake adds a name for it.
  set(stand_in ${PROJECT_SOURCE_DIR}/cli/exec/python/onnxruntime/__init__.py)
  set(capi ${FERRULE_DROP_IN_BUILT}/python/onnxruntime/capi)
  ferrule_link_into(${FERRULE_DROP_IN_BUILT}/python/onnxruntime ${stand_in})
  file(WRITE ${capi}/README
    "onnxruntime-genai needs this folder. `ferrule exec` gives it the library that is three above.\n")
  install(FILES ${stand_in} DESTINATION ${FERRULE_DROP_IN}/python/onnxruntime)
  install(DIRECTORY ${capi} DESTINATION ${FERRULE_DROP_IN}/python/onnxruntime)
endif()
