if(NOT MSVC)
  add_compile_options(-Og)  # The tests compile for longer than they run, and this is the quickest.
endif()

find_package(GTest CONFIG QUIET)
if(NOT TARGET GTest::gmock_main)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest GIT_TAG release-1.12.1)
  FetchContent_MakeAvailable(googletest)
endif()

if(WIN32)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})  # A program finds the DLLs beside it.
endif()

# A file whose name ends in _posix_test.cc or _windows_test.cc is for that system alone.
function(ferrule_test_sources variable folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(WIN32)
    list(FILTER sources EXCLUDE REGEX "_posix_test\\.cc$")
  else()
    list(FILTER sources EXCLUDE REGEX "_windows_test\\.cc$")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Makes a program of tests that only hand values to a module and compare what comes back. Their own code
# gets no sanitizer, and so compiles once for all build trees. It is linked last, so that where both
# have an inline function, the module's checked copy is taken.
function(ferrule_value_tests name module)
  add_library(${name}_cases OBJECT ${ARGN})
  target_include_directories(${name}_cases PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_cases PRIVATE GTest::gmock)
  ferrule_link_modules(${name}_cases ${module})
  if(FERRULE_SANITIZE)
    get_target_property(options ${name}_cases COMPILE_OPTIONS)
    list(FILTER options EXCLUDE REGEX "sanitize|^-g1$")
    set_target_properties(${name}_cases PROPERTIES COMPILE_OPTIONS "${options}")
  endif()
  add_executable(${name})
  ferrule_link_modules(${name} ${module})
  target_link_libraries(${name} PRIVATE ${name}_cases GTest::gmock_main)
endfunction()

# Each module has one test program, made of the folder of the same name here.
foreach(module base graph ops onnx passes runtime cpu session)
  ferrule_test_sources(sources ${module})
  # These two run graphs, which takes a device and the passes.
  string(REGEX REPLACE "runtime|cpu" session code ${module})
  if(module MATCHES "base|runtime|session")  # Their tests are about lifetimes and threads.
    add_executable(${module}_test ${sources})
    target_include_directories(${module}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${module}_test PRIVATE GTest::gmock_main)
    ferrule_link_modules(${module}_test ${code})
  else()
    ferrule_value_tests(${module}_test ${code} ${sources})
  endif()
  add_test(NAME ${module} COMMAND ${module}_test --gtest_brief=1)
endforeach()

if(TARGET ferrule_cli)
  add_test(NAME stress COMMAND ferrule_cli stress demo/shapes.onnx --threads 8 --seconds 1
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

add_subdirectory(session)
add_subdirectory(gpu)
add_subdirectory(ort)
if(WIN32)
  add_subdirectory(windows)
endif()
add_subdirectory(${PROJECT_SOURCE_DIR}/fuzz ${PROJECT_BINARY_DIR}/fuzz)
