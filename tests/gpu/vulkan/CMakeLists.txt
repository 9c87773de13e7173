if(NOT FERRULE_VULKAN)
  return()
endif()

# These fail if lavapipe is missing, or if the build has no Vulkan.
function(lavapipe_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tools/with-lavapipe env ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# Lavapipe's subgroups are as wide as its vectors.
lavapipe_test(vulkan_kernels_8 LP_NATIVE_VECTOR_WIDTH=256 ${CMAKE_CROSSCOMPILING_EMULATOR}
              $<TARGET_FILE:gpu_test> --gtest_brief=1)

lavapipe_test(vulkan_session ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:session_test>
              --gtest_filter=*/vulkan --gtest_brief=1)
if(TARGET ferrule_cli)
  lavapipe_test(vulkan_stress ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:ferrule_cli>
                stress demo/shapes.onnx --device vulkan --threads 4 --seconds 1)
endif()

# The rest runs on the imposter's card, and the imposter stands in for Linux's loader.
if(WIN32)
  return()
endif()

lavapipe_test(vulkan_kernels_4 LP_NATIVE_VECTOR_WIDTH=128 $<TARGET_FILE:gpu_test> --gtest_brief=1)

# The shape of Intel's cooperative matrices. Lavapipe has none with subgroups of 4.
lavapipe_test(vulkan_oblong_matrices IMPOSTER_MATRICES=8x16x16 LP_NATIVE_VECTOR_WIDTH=256
              $<TARGET_FILE:gpu_test> --gtest_brief=1
              --gtest_filter=*OnEachTile:GpuTileCheck.PassesTheDevicesTiles)
set_tests_properties(vulkan_kernels_4 vulkan_oblong_matrices PROPERTIES ENVIRONMENT_MODIFICATION
  LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/imposter)

find_library(FERRULE_VULKAN_LOADER libvulkan.so.1)
if(NOT TARGET ferrule::vulkan_headers OR NOT FERRULE_VULKAN_LOADER)
  add_test(NAME vulkan_faults COMMAND sh -c "echo Run make vulkan-tools, and configure again; false")
  return()
endif()

add_library(vulkan_imposter SHARED imposter.cc)
set_target_properties(vulkan_imposter PROPERTIES
  OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/imposter)
target_include_directories(vulkan_imposter PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(vulkan_imposter PRIVATE REAL_LOADER="${FERRULE_VULKAN_LOADER}")
target_link_libraries(vulkan_imposter PUBLIC ferrule::vulkan_headers ${CMAKE_DL_LIBS})

add_executable(vulkan_test faults_test.cc parts_test.cc)
target_link_libraries(vulkan_test PRIVATE vulkan_imposter session_support GTest::gmock_main)
ferrule_link_modules(vulkan_test session)

# The parts' tests open devices behind the exit hook's back. With each, the validation layer puts its
# own exit handler first, which would pull the sessions' device from under the hook.
set(with_sessions Faults.*:Validation.*)
lavapipe_test(vulkan_faults $<TARGET_FILE:vulkan_test> --gtest_brief=1 --gtest_filter=${with_sessions})
lavapipe_test(vulkan_parts $<TARGET_FILE:vulkan_test> --gtest_brief=1 --gtest_filter=-${with_sessions})
