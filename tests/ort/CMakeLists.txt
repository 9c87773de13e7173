file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ort_test ${sources})
set_target_properties(ort_test PROPERTIES UNITY_BUILD ON)
if(WIN32)
  set_target_properties(ort_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/drop_in)
endif()
target_include_directories(ort_test PRIVATE ..)
target_link_libraries(ort_test PRIVATE
  ferrule_ort ferrule::static ferrule::protozero session_support GTest::gmock_main)

add_library(operator_library MODULE programs/operator_library.cc)
target_include_directories(operator_library PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_executable(exit_in_operator programs/exit_in_operator.cc)
target_include_directories(exit_in_operator PRIVATE ..)
target_link_libraries(exit_in_operator PRIVATE ferrule::static ferrule::protozero)
add_dependencies(ort_test operator_library exit_in_operator)
target_compile_definitions(ort_test PRIVATE
  OPERATOR_LIBRARY="$<TARGET_FILE:operator_library>"
  NO_OPERATOR_LIBRARY="$<TARGET_FILE:ferrule_ort>"
  EXIT_IN_OPERATOR="$<TARGET_FILE:exit_in_operator>")

# Listing the providers loads the drivers, so every suite runs with the stand-ins for both.
set(stand_ins)
set(left_out)
if(FERRULE_VULKAN)
  list(APPEND stand_ins ${PROJECT_SOURCE_DIR}/tools/with-lavapipe)
else()
  string(APPEND left_out Dml.*:)
endif()
if(TARGET cuda_double AND NOT WIN32)
  add_dependencies(ort_test cuda_double)
  list(APPEND stand_ins env CUDA_DOUBLE_FOLDER=$<TARGET_FILE_DIR:cuda_double>
       ${PROJECT_SOURCE_DIR}/tools/with-cuda-double)
else()
  string(APPEND left_out Cuda.*:)
endif()
add_test(NAME ort
  COMMAND ${stand_ins} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:ort_test> --gtest_brief=1
          --gtest_filter=*-${left_out})
