# The Vulkan driver. Building it takes the headers and glslang; the loader is opened at run time.
if(NOT FERRULE_VULKAN)
  return()
endif()

# Looked for at every configuration, since `make` may have put newer ones in .cache/vulkan.
set(places $ENV{VULKAN_SDK} ${PROJECT_SOURCE_DIR}/.cache/vulkan)
find_program(FERRULE_GLSLANG glslangValidator HINTS ${places} PATH_SUFFIXES bin NO_CACHE)
find_path(FERRULE_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${places} PATH_SUFFIXES include NO_CACHE)

set(declared "")
if(FERRULE_VULKAN_INCLUDE)
  file(STRINGS ${FERRULE_VULKAN_INCLUDE}/vulkan/vulkan_core.h declared
       REGEX "^#define (VK_VERSION_1_3|VK_KHR_cooperative_matrix) ")
endif()
if(NOT FERRULE_GLSLANG OR NOT declared MATCHES "VK_VERSION_1_3")
  message(NOTICE "ferrule is built without Vulkan, which takes glslang and the headers of Vulkan "
                 "1.3 or later (in Debian: glslang-tools and libvulkan-dev).")
  return()
endif()

set(probe ${PROJECT_BINARY_DIR}/kernels/probe)
file(WRITE ${probe}.comp
     "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${FERRULE_GLSLANG} --target-env vulkan1.2 -o ${probe}.spv ${probe}.comp
                RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
set(cooperative ON)
if(failed OR NOT declared MATCHES "VK_KHR_cooperative_matrix")
  set(cooperative OFF)
  message(STATUS "Vulkan: no cooperative matrices, which take a newer glslang and newer headers")
endif()

set(script ${PROJECT_SOURCE_DIR}/cmake/compile_spirv.cmake)
ferrule_gpu_driver(vulkan
  COMMAND ${CMAKE_COMMAND} -DGLSLANG=${FERRULE_GLSLANG} -DCOOPERATIVE=${cooperative} -P ${script}
  DEPENDS ${FERRULE_GLSLANG} ${script} ${PROJECT_SOURCE_DIR}/src/gpu/vulkan/prelude.glsl)

add_library(ferrule::vulkan_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(ferrule::vulkan_headers SYSTEM INTERFACE ${FERRULE_VULKAN_INCLUDE})
target_link_libraries(ferrule_gpu PRIVATE ferrule::vulkan_headers)
