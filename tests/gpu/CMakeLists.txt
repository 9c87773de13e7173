# gpu_test runs on the drivers that FERRULE_TEST_DEVICES names. Each driver's folder says how.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gpu_test ${sources})
target_include_directories(gpu_test PRIVATE ..)
target_link_libraries(gpu_test PRIVATE GTest::gmock_main)
ferrule_link_rooms(gpu_test session)

add_subdirectory(vulkan)
add_subdirectory(cuda)
