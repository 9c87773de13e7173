# What is built on the public API: the ferrule program and the examples.

if(FERRULE_CLI)
  ferrule_headers(cli11 HEADER CLI/CLI.hpp
    REPOSITORY https://github.com/CLIUtils/CLI11 TAG v2.1.2 FOLDER include)

  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.cc)
  add_executable(ferrule_cli ${sources})
  # With MSVC, the last two would be the shared library's files.
  set_target_properties(ferrule_cli PROPERTIES
    OUTPUT_NAME ferrule ARCHIVE_OUTPUT_NAME ferrule_cli PDB_NAME ferrule_cli)
  target_link_libraries(ferrule_cli PRIVATE ferrule::cli11 ferrule::json ferrule::fmt ferrule::utf8)
  ferrule_link_engine(ferrule_cli ${FERRULE_ENGINE_OF_PROGRAMS} ../lib)
  add_dependencies(ferrule_cli ferrule_worker_program)
  file(RELATIVE_PATH to_drop_in /${FERRULE_BIN} /lib)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/cli/exec.cc APPEND PROPERTY
    COMPILE_DEFINITIONS FERRULE_DROP_IN_FOLDER="${to_drop_in}/ferrule")
  install(TARGETS ferrule_cli DESTINATION ${FERRULE_BIN})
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
