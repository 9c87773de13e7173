set(FERRULE_KERNEL_CACHE "$ENV{FERRULE_KERNEL_CACHE}" CACHE PATH
    "A folder in which build trees share compiled GPU kernels")

# Adds the driver in src/gpu/<name> to the library, with its kernels. For each kernel's file,
# `COMMAND KERNEL OUTPUT` must write rows of gpu::Embedded. DEPENDS lists the files that the command
# reads, apart from the kernel and what it includes.
function(ferrule_gpu_driver name)
  cmake_parse_arguments(ARG "" "" "COMMAND;DEPENDS" ${ARGN})
  set(folder ${PROJECT_BINARY_DIR}/kernels/${name})
  set(script ${PROJECT_SOURCE_DIR}/cmake/build_kernel.cmake)

  set(tables "")
  set(includes "")
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.kernel)
  foreach(kernel IN LISTS kernels)
    cmake_path(GET kernel STEM stem)
    set(table ${folder}/${stem}.rows)
    add_custom_command(OUTPUT ${table} DEPFILE ${table}.d VERBATIM
      COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DKERNEL=${kernel} -DOUTPUT=${table}
              "-DCOMPILE=${ARG_COMMAND}" "-DTOOLS=${ARG_DEPENDS}" -DSHARED=${FERRULE_KERNEL_CACHE}
              -P ${script}
      DEPENDS ${kernel} ${script} ${ARG_DEPENDS}
      COMMENT "Compiling the kernel ${stem} for ${name}")
    list(APPEND tables ${table})
    string(APPEND includes "#include \"${stem}.rows\"\n")
  endforeach()

  file(CONFIGURE OUTPUT ${folder}/${name}_kernels.cc @ONLY CONTENT [[
#include "gpu/embedded.h"

namespace ferrule::gpu::@name@ {

std::span<const Embedded> embedded_kernels() {
  static constexpr Embedded kRows[] = {
@includes@      {}};
  return {kRows, std::size(kRows) - 1};
}

}
]])
  set_source_files_properties(${folder}/${name}_kernels.cc PROPERTIES
    OBJECT_DEPENDS "${tables}" SKIP_UNITY_BUILD_INCLUSION ON)

  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/${name}/*.cc)
  target_sources(ferrule_gpu PRIVATE ${sources} ${folder}/${name}_kernels.cc)
  string(TOUPPER ${name} capitals)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/gpu/platform.cc APPEND PROPERTY
    COMPILE_DEFINITIONS FERRULE_WITH_${capitals})
endfunction()
