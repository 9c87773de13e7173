# Tests of the zip that `make windows-build` has made, unpacked where the path is not ASCII.
set(unpacked "${CMAKE_CURRENT_BINARY_DIR}/déballé 模型")
set(name ferrule-windows-x64)

add_test(NAME windows_zip
  COMMAND ${CMAKE_COMMAND} -DZIP=${PROJECT_BINARY_DIR}/${name}.zip -DFOLDER=${unpacked}
          -DOBJDUMP=${CMAKE_OBJDUMP} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_zip.cmake)

# Two stand-ins, each in a folder of its own: a program that uses ONNX Runtime, and another
# onnxruntime.dll than ours.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/client)
add_executable(windows_client programs/client.cc)
target_link_libraries(windows_client PRIVATE ferrule_ort)
add_library(windows_decoy MODULE programs/decoy.cc)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(windows_test ${sources})
set_target_properties(windows_test PROPERTIES UNITY_BUILD OFF)  # No other build has these files.
add_dependencies(windows_test windows_client windows_decoy)
target_include_directories(windows_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(windows_test PRIVATE
  session_support ferrule::ferrule ferrule::protozero GTest::gmock_main)
target_compile_definitions(windows_test PRIVATE
  UNPACKED="${unpacked}/${name}"
  CLIENT="$<TARGET_FILE:windows_client>"
  DECOY="$<TARGET_FILE:windows_decoy>")
add_test(NAME windows WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${PROJECT_SOURCE_DIR}/tools/with-lavapipe ${CMAKE_CROSSCOMPILING_EMULATOR}
          $<TARGET_FILE:windows_test> --gtest_brief=1)

set_tests_properties(windows_zip PROPERTIES FIXTURES_SETUP unpacked)
set_tests_properties(windows PROPERTIES FIXTURES_REQUIRED unpacked)
