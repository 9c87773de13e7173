# The CUDA driver. Building its kernels takes NVRTC, from NVIDIA's Python package, and no toolkit.

set(FERRULE_CUDA AUTO CACHE STRING "Whether to build the CUDA kernels: ON, OFF, or AUTO if NVRTC is there")

# Code for 8.0 also runs on 8.6 and 8.9, but does not use their second float32 unit.
set(FERRULE_CUDA_ALL_ARCHITECTURES 75 80 86 90 100 120)
set(usual 80)
# Jetson Orin runs only its own code, and the driver of JetPack 6 is too old for the PTX.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND FERRULE_CUDA_ALL_ARCHITECTURES 87)
  list(APPEND usual 87)
endif()
if(SKBUILD)
  set(architectures all)
else()
  set(architectures ${usual})
endif()
set(FERRULE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING
    "The compute capabilities to compile for, such as 86;90, or all")
set(architectures ${FERRULE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "all")
  set(architectures ${FERRULE_CUDA_ALL_ARCHITECTURES})
endif()

# FERRULE_CUDA_PYTHON is an interpreter that has NVRTC, or empty.
set(FERRULE_CUDA_TOOL ${PROJECT_SOURCE_DIR}/tools/compile_cuda.py)
set(FERRULE_CUDA_PYTHON "")
if(FERRULE_CUDA)
  foreach(python IN ITEMS ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/.venv/bin/python python3)
    execute_process(COMMAND ${python} ${FERRULE_CUDA_TOOL} --find RESULT_VARIABLE status ERROR_QUIET)
    if(status EQUAL 0)
      set(FERRULE_CUDA_PYTHON ${python})
      break()
    endif()
  endforeach()
  if(NOT FERRULE_CUDA_PYTHON AND NOT FERRULE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "FERRULE_CUDA needs NVRTC: pip install -r tools/requirements-build.txt")
  elseif(NOT FERRULE_CUDA_PYTHON)
    message(NOTICE "ferrule is built without CUDA, which takes NVRTC (see docs/cuda.md).")
  endif()
endif()

if(NOT FERRULE_CUDA_PYTHON)
  return()
endif()

# A spill is a developer's to mend. It must not stop a user's build.
set(strictness "")
if(FERRULE_TESTS)
  set(strictness --refuse-spills)
endif()

set(folder ${PROJECT_BINARY_DIR}/kernels/cuda)
set(outputs "")
set(CUDA_INCLUDES "")
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.kernel)
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel STEM name)
  set(output ${folder}/${name}.images)
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d VERBATIM
    COMMAND ${FERRULE_CUDA_PYTHON} ${FERRULE_CUDA_TOOL} ${kernel} ${output} ${strictness}
            --architectures ${architectures}
    DEPENDS ${FERRULE_CUDA_TOOL} ${kernel}
    COMMENT "Compiling the kernel ${name} for cuda")
  list(APPEND outputs ${output})
  string(APPEND CUDA_INCLUDES "#include \"${name}.images\"\n")
endforeach()

configure_file(${PROJECT_SOURCE_DIR}/src/gpu/cuda/images.cc.in ${folder}/images.cc @ONLY)
set_source_files_properties(${folder}/images.cc PROPERTIES
  OBJECT_DEPENDS "${outputs}" SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/cuda/*.cc)
target_sources(ferrule_gpu PRIVATE ${sources} ${folder}/images.cc)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/gpu/platform.cc APPEND PROPERTY
  COMPILE_DEFINITIONS FERRULE_WITH_CUDA)
