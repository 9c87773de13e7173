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

# Each room has one test program, made of the folder of the same name here.
foreach(room base graph ops onnx passes runtime cpu session)
  ferrule_test_sources(sources ${room})
  if(NOT sources)
    continue()
  endif()
  add_executable(${room}_test ${sources})
  target_include_directories(${room}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${room}_test PRIVATE GTest::gmock_main)
  if(room MATCHES "runtime|cpu")
    # These run graphs, which takes a device and the passes.
    ferrule_link_rooms(${room}_test session)
  else()
    ferrule_link_rooms(${room}_test ${room})
  endif()
  add_test(NAME ${room} COMMAND ${room}_test --gtest_brief=1)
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
