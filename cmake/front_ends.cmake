# What is built on the public API: the ferrule program, the examples and the Python package.

if(FERRULE_CLI)
  ferrule_headers(cli11 HEADER CLI/CLI.hpp
    REPOSITORY https://github.com/CLIUtils/CLI11 TAG v2.1.2 FOLDER include)
  ferrule_headers(json HEADER nlohmann/json.hpp
    REPOSITORY https://github.com/nlohmann/json TAG v3.11.2 FOLDER single_include)

  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.cc)
  add_executable(ferrule_cli ${sources})
  # With MSVC, the last two would be the shared library's files.
  set_target_properties(ferrule_cli PROPERTIES
    OUTPUT_NAME ferrule ARCHIVE_OUTPUT_NAME ferrule_cli PDB_NAME ferrule_cli)
  target_link_libraries(ferrule_cli PRIVATE
    ferrule::static ferrule::cli11 ferrule::json ferrule::fmt)
  if(SKBUILD)
    install(TARGETS ferrule_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  else()
    install(TARGETS ferrule_cli DESTINATION bin)
  endif()
endif()

if(FERRULE_TESTS)
  find_package(GTest CONFIG QUIET)  # If it is not installed, tests/ fetches it.
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/vision/*.cc)
  add_executable(vision_test ${sources})
  target_include_directories(vision_test PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(vision_test PRIVATE ferrule::static ferrule::protozero GTest::gmock_main)
  add_test(NAME vision COMMAND vision_test --gtest_brief=1
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

  add_custom_target(examples)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cc)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE ferrule::ferrule Threads::Threads)
    add_dependencies(examples example_${name})
    add_test(NAME example_${name} COMMAND example_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
endif()

if(FERRULE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)

  set(package ${PROJECT_BINARY_DIR}/python/ferrule)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/native/*.cc)
  nanobind_add_module(ferrule_python NB_SUPPRESS_WARNINGS ${sources})
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
  set_target_properties(ferrule_python PROPERTIES
    OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
  target_link_libraries(ferrule_python PRIVATE ferrule::static Python::NumPy)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Another copy of the library in the process must not stand in for this one.
    target_link_options(ferrule_python PRIVATE LINKER:--exclude-libs,ALL)
  endif()
  if(SKBUILD)
    install(TARGETS ferrule_python DESTINATION ferrule)
  endif()

  # Links to the Python files make the package importable where it is built.
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/ferrule/*.py)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC COPY_ON_ERROR)
  endforeach()
endif()
