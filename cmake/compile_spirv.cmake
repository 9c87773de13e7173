# cmake -DGLSLANG=PROGRAM -DCOOPERATIVE=BOOL -P compile_spirv.cmake KERNEL OUTPUT
# Compiles a kernel's variants to SPIR-V, and writes them as rows of gpu::Embedded.
cmake_minimum_required(VERSION 3.24)

set(kernel ${CMAKE_ARGV5})
set(output ${CMAKE_ARGV6})
cmake_path(GET kernel FILENAME file)
cmake_path(GET kernel PARENT_PATH folder)

set(rows "")
file(STRINGS ${kernel} variants REGEX "^//! variant ")
foreach(variant IN LISTS variants)
  string(REGEX MATCHALL "[^ ]+" words "${variant}")
  list(POP_FRONT words marker keyword name)
  if("cuda" IN_LIST words OR "sm80" IN_LIST words OR
     ("cooperative_matrix" IN_LIST words AND NOT COOPERATIVE))
    continue()
  endif()

  set(needs "")
  set(source "#version 450\n#extension GL_GOOGLE_include_directive : require\n")
  foreach(word IN LISTS words)
    if(word MATCHES "^([^=]+)=(.*)$")
      string(APPEND source "#define ${CMAKE_MATCH_1} ${CMAKE_MATCH_2}\n")
    elseif(NOT word MATCHES "^(vulkan|hot)$")
      list(APPEND needs ${word})
      string(APPEND source "#define NEEDS_${word}\n")
    endif()
  endforeach()
  string(APPEND source "#include \"gpu/vulkan/prelude.glsl\"\n#include \"${file}\"\n")

  cmake_path(REPLACE_FILENAME output ${name} OUTPUT_VARIABLE stem)
  file(WRITE ${stem}.comp "${source}")
  execute_process(RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log
    COMMAND ${GLSLANG} --target-env vulkan1.2 -g0 -I${CMAKE_CURRENT_LIST_DIR}/../src -I${folder}
            -o ${stem}.spv ${stem}.comp)
  if(failed)
    message(NOTICE "${log}")
    message(FATAL_ERROR "The variant ${name} of ${file} does not compile")
  endif()

  # Short string literals compile far faster than a list of numbers, and suit every compiler.
  file(SIZE ${stem}.spv bytes)
  file(READ ${stem}.spv code HEX)
  string(REPEAT "." 256 line)
  string(REGEX REPLACE "(..)" "\\\\x\\1" code "${code}")
  string(REGEX REPLACE "(${line})" "\\1\"\n\"" code "${code}")
  list(JOIN needs " " needs)
  string(APPEND rows "{\"${name}\", \"${needs}\", {\n\"${code}\", ${bytes}}},\n")
endforeach()
file(WRITE ${output} "${rows}")
