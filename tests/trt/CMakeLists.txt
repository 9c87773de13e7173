# TensorRT's interface, on the double of NVIDIA's driver.

add_library(trt_client_support INTERFACE)
target_include_directories(trt_client_support INTERFACE ${PROJECT_SOURCE_DIR}/trt/include)
target_link_libraries(trt_client_support INTERFACE
  cuda_double $<IF:$<BOOL:${WIN32}>,ferrule_shared,ferrule_nvinfer> Threads::Threads)

add_executable(trt_test trt_test.cc)
target_link_libraries(trt_test PRIVATE
  trt_client_support ferrule::ferrule ferrule::protozero GTest::gmock_main)
double_test(trt trt_test --gtest_brief=1)

# The founding program, in the oldest C++ that TensorRT takes.
add_executable(trt_client ${PROJECT_SOURCE_DIR}/tests/clients/tensorrt/client.cc)
set_target_properties(trt_client PROPERTIES CXX_STANDARD 11)
target_compile_definitions(trt_client PRIVATE NV_TENSORRT_MAJOR=7)
target_link_libraries(trt_client PRIVATE trt_client_support)
double_test(trt_client trt_client demo/shapes.onnx 32)
