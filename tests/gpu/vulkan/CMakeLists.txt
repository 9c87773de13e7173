if(NOT FERRULE_VULKAN)
  return()
endif()

# These fail if lavapipe is missing, or if the build has no Vulkan.
function(lavapipe_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tools/with-lavapipe env ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# Lavapipe's subgroups are as wide as its vectors.
lavapipe_test(vulkan_kernels_8 LP_NATIVE_VECTOR_WIDTH=256 $<TARGET_FILE:gpu_test> --gtest_brief=1)
lavapipe_test(vulkan_kernels_4 LP_NATIVE_VECTOR_WIDTH=128 $<TARGET_FILE:gpu_test> --gtest_brief=1)
