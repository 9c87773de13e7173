# Runs `COMPILE KERNEL OUTPUT`, unless the folder SHARED has the result for the same sources, command
# and TOOLS. It also lists what the kernel includes, in OUTPUT.d.
cmake_minimum_required(VERSION 3.24)

set(sources "")
set(unread ${KERNEL})
while(unread)
  list(POP_FRONT unread file)
  if(NOT file IN_LIST sources AND EXISTS ${file})
    list(APPEND sources ${file})
    file(STRINGS ${file} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "${ROOT}/src/\\1")
    list(APPEND unread ${includes})
  endif()
endwhile()

set(rule ${OUTPUT}: ${sources})
list(TRANSFORM rule REPLACE " " "\\\\ ")
list(JOIN rule " " rule)
file(WRITE ${OUTPUT}.d "${rule}\n")

if(SHARED)
  string(REPLACE "${ROOT}" "" key "${COMPILE}")
  foreach(file IN LISTS sources TOOLS)
    file(SHA1 ${file} hash)
    string(APPEND key ${hash})
  endforeach()
  string(SHA1 key "${key}")
  if(EXISTS ${SHARED}/${key})
    file(COPY_FILE ${SHARED}/${key} ${OUTPUT})
    return()
  endif()
endif()

execute_process(COMMAND ${COMPILE} ${KERNEL} ${OUTPUT} COMMAND_ERROR_IS_FATAL ANY)

if(SHARED)
  # Another tree may be building at the same time.
  string(SHA1 draft ${OUTPUT})
  file(MAKE_DIRECTORY ${SHARED})
  file(COPY_FILE ${OUTPUT} ${SHARED}/${draft}.draft)
  file(RENAME ${SHARED}/${draft}.draft ${SHARED}/${key})
endif()
