# The Windows toolchain, and what FindPython would give if it could run Windows's interpreter.
# WINDOWS_PYTHON is its folder, with NumPy in it. The build's own Python has the same version.
include(${CMAKE_CURRENT_LIST_DIR}/windows.cmake)

if(WINDOWS_PYTHON AND NOT TARGET Python::Module)
  string(REGEX MATCH "3\\.([0-9]+)$" Python_VERSION ${WINDOWS_PYTHON})
  set(minor ${CMAKE_MATCH_1})
  set(Python_INTERPRETER_ID Python)
  unset(SKBUILD_SOABI CACHE)  # These are the suffixes of the build's own Python.
  unset(SKBUILD_SOSABI CACHE)
  set(NB_SUFFIX .cp3${minor}-win_amd64.pyd)
  set(NB_SUFFIX_S .pyd)
  add_executable(Python::Interpreter IMPORTED)

  foreach(target Module SABIModule NumPy)
    add_library(Python::${target} INTERFACE IMPORTED)
  endforeach()
  set(Python_INCLUDE_DIRS ${WINDOWS_PYTHON}/include)
  target_include_directories(Python::NumPy INTERFACE
    ${Python_INCLUDE_DIRS} ${WINDOWS_PYTHON}/numpy-headers/numpy/_core/include)
  target_link_libraries(Python::Module INTERFACE ${WINDOWS_PYTHON}/libs/python3${minor}.lib)
  target_link_libraries(Python::SABIModule INTERFACE ${WINDOWS_PYTHON}/libs/python3.lib)
endif()
