# The double of NVIDIA's driver, and the tests of ferrule's CUDA driver against it.
if(NOT FERRULE_CUDA OR NOT (CMAKE_SYSTEM_NAME STREQUAL "Linux" OR MINGW))
  return()
endif()
if(FERRULE_CUDA_PYTHON)
  execute_process(COMMAND ${FERRULE_CUDA_PYTHON} ${FERRULE_CUDA_TOOL} --find-headers
                  OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT FERRULE_CUDA_PYTHON OR NOT headers)
  add_test(NAME cuda COMMAND sh -c "echo Install tools/requirements-build.txt, or set FERRULE_CUDA=OFF; false")
  return()
endif()

# Compiles a variant for the emulator. The command is the same in every build tree, so that ccache
# makes it once. An index past the end of an array traps.
function(host_kernel kernel variant architecture definitions)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${variant}.sm${architecture}.o)
  add_custom_command(OUTPUT ${object} DEPFILE ${object}.d VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} -std=c++20 -O1 -fPIC
            -fvisibility=hidden -fno-strict-aliasing -fwrapv -fsanitize=bounds
            -fsanitize-undefined-trap-on-error -I${PROJECT_SOURCE_DIR}/src
            -I${PROJECT_SOURCE_DIR}/tests ${definitions} "-DKERNEL_FILE=\"${kernel}\""
            "-DENTRY_NAME=\"ferrule_${variant}\"" -DFERRULE_SM=${architecture}
            -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/host_kernel.cc -o ${object}
    COMMENT "Compiling ${variant} for the emulator")
  target_sources(cuda_double PRIVATE ${object})
endfunction()

# It stands for a library that no sanitizer sees into, and its fibers would confuse them.
file(GLOB sources CONFIGURE_DEPENDS double/*.cc)
add_library(cuda_double SHARED ${sources})
set_target_properties(cuda_double PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/double
  CXX_VISIBILITY_PRESET default UNITY_BUILD ON LINK_OPTIONS ""
  COMPILE_OPTIONS "-O1;-Wall;-Wextra;-Wno-missing-field-initializers;-fcf-protection=none")
if(WIN32)  # It lies beside the programs, since Windows's driver is never taken from PATH.
  set_target_properties(cuda_double PROPERTIES OUTPUT_NAME nvcuda LINK_OPTIONS "-static;LINKER:--exclude-libs,ALL")
  set_source_files_properties(double/emulator.cc double/pages.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
target_include_directories(cuda_double PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# The one header alone: the runtime's, beside it, need others that this package lacks.
ferrule_link_into(${CMAKE_CURRENT_BINARY_DIR}/include ${headers}/cuda.h)
target_include_directories(cuda_double SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/include)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.kernel)
foreach(kernel IN LISTS kernels)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel})
  file(STRINGS ${kernel} lines REGEX "^//! variant ")
  list(FILTER lines EXCLUDE REGEX " (vulkan|cooperative_matrix[0-9]*)( |$)")
  foreach(line IN LISTS lines)
    string(REGEX MATCHALL "[^ ]+" words ${line})
    list(GET words 2 variant)
    set(definitions ${words})
    list(FILTER definitions INCLUDE REGEX "=")
    list(TRANSFORM definitions PREPEND -D)
    if("sm90a" IN_LIST words)
      host_kernel(${kernel} ${variant} 90 "${definitions}")
      continue()
    endif()
    host_kernel(${kernel} ${variant} 80 "${definitions}")
    if("cuda" IN_LIST words AND NOT "sm80" IN_LIST words)
      host_kernel(${kernel} ${variant} 75 "${definitions}")
    endif()
  endforeach()
endforeach()

# A program of its own, because a process keeps open the devices that its sessions have used.
add_executable(device_tensor_test device_tensor_test.cc)
target_link_libraries(device_tensor_test PRIVATE
  cuda_double ferrule::static ferrule::protozero GTest::gmock_main)

# Takes the test's name, VARIABLES for its environment, and a program with its arguments.
function(double_test name program)
  cmake_parse_arguments(ARG "" "" VARIABLES ${ARGN})
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${PROJECT_SOURCE_DIR}/tools/with-cuda-double env CUDA_DOUBLE_EXPECT_RELEASE=1 ${ARG_VARIABLES}
            ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}> ${ARG_UNPARSED_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT CUDA_DOUBLE_FOLDER=$<TARGET_FILE_DIR:cuda_double>)
endfunction()

double_test(cuda_kernels gpu_test --gtest_brief=1)
double_test(cuda_tensors device_tensor_test --gtest_brief=1)
double_test(cuda_session session_test --gtest_filter=*/cuda --gtest_brief=1)
if(TARGET ferrule_cli)
  double_test(cuda_stress ferrule_cli stress demo/shapes.onnx --device cuda:1 --threads 4 --seconds 1)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/trt ${PROJECT_BINARY_DIR}/tests/trt)

# The rest forks, or shows nothing about the system.
if(WIN32)
  return()
endif()

add_executable(cuda_test declarations_test.cc dependencies_test.cc double_test.cc driver_test.cc)
set_source_files_properties(declarations_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(cuda_test PRIVATE cuda_double GTest::gmock_main)
ferrule_link_modules(cuda_test gpu)
add_test(NAME cuda_driver COMMAND cuda_test --gtest_brief=1)

add_executable(io_binding_test io_binding_test.cc)
target_link_libraries(io_binding_test PRIVATE
  cuda_double ferrule_ort ferrule::static ferrule::protozero GTest::gmock_main)
double_test(cuda_io_binding io_binding_test --gtest_brief=1)

double_test(cuda_tiles_sm75 gpu_test --gtest_brief=1
            --gtest_filter=GpuAttention.*:GpuConv.AnyWindowOnEachTile:GpuMatMul.*
            VARIABLES CUDA_DOUBLE_SM=75)
double_test(cuda_wrong_mma gpu_test --gtest_brief=1
            --gtest_filter=GpuTileCheck.ASessionWarnsOfAFaultyTileAndAvoidsIt:HalfModels.AreCheckedLikeOthers
            VARIABLES CUDA_DOUBLE_WRONG_MMA=1)
