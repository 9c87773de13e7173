# Unpacks ZIP in FOLDER, and checks what it holds and what its binaries import and export.
cmake_minimum_required(VERSION 3.24)

file(REMOVE_RECURSE ${FOLDER})
file(ARCHIVE_EXTRACT INPUT ${ZIP} DESTINATION ${FOLDER})
file(GLOB root ${FOLDER}/*)

foreach(part bin/ferrule.exe bin/ferrule.dll lib/libferrule.dll.a lib/libferrule_static.a
        include/ferrule/ferrule.h lib/ferrule/onnxruntime.dll lib/ferrule/ferrule-worker.exe
        lib/ferrule/libonnxruntime.dll.a lib/ferrule/link/onnxruntime.lib
        lib/ferrule/static/libonnxruntime.a lib/ferrule/tensorrt/lib/nvinfer.lib
        lib/ferrule/tensorrt/include/NvInfer.h share/doc/ferrule/LICENSE share/doc/ferrule/NOTICE)
  if(NOT EXISTS ${root}/${part})
    message(SEND_ERROR "The zip lacks ${part}")
  endif()
endforeach()

# Fails unless each of the names matches the pattern.
function(expect_only what pattern)
  list(FILTER ARGN EXCLUDE REGEX "${pattern}")
  if(ARGN)
    message(SEND_ERROR "${what} ${ARGN}")
  endif()
endfunction()

file(GLOB_RECURSE binaries ${root}/*.exe ${root}/*.dll)
foreach(binary IN LISTS binaries)
  cmake_path(GET binary FILENAME name)
  execute_process(COMMAND ${OBJDUMP} -p ${binary} OUTPUT_VARIABLE tables COMMAND_ERROR_IS_FATAL ANY)

  string(REGEX MATCHALL "DLL Name: [^\n]+" imports "${tables}")
  if(NOT imports)
    message(SEND_ERROR "Cannot read the imports of ${name}")
  endif()
  expect_only("${name} needs" ": (ADVAPI32|KERNEL32|msvcrt)\\.dll$" ${imports})

  string(REGEX MATCHALL "\t\\[ *[0-9]+\\] [A-Za-z_][^\n]*" exports "${tables}")
  if(name STREQUAL "onnxruntime.dll")
    expect_only("${name} exports" "\\] Ort" ${exports})
    if(NOT exports MATCHES "\\[ +0\\] OrtGetApiBase" OR NOT exports MATCHES "Provider_DML")
      message(SEND_ERROR "${name} exports only ${exports}")
    endif()
  elseif(name STREQUAL "ferrule.dll")
    expect_only("${name} exports" "\\] (_Z(N|NK|T[ISV]N)7ferrule|Ort|ferrule_trt_)" ${exports})
  endif()
endforeach()
