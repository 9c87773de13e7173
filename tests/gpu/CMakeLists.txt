# gpu_test runs on the drivers that FERRULE_TEST_DEVICES names. Each driver's folder says how.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
ferrule_value_tests(gpu_test session ${sources})

add_subdirectory(vulkan)
add_subdirectory(cuda)
