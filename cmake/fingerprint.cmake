# A plan's compiled form serves only the code that made it. This gives the library a hash of all the
# sources that have a say in that form, and of the compiler. Run as a script, it writes the hash.

if(CMAKE_SCRIPT_MODE_FILE)
  set(hashes "${COMPILER}")
  file(STRINGS ${LIST} files ENCODING UTF-8)
  foreach(file IN LISTS files)
    file(SHA256 ${ROOT}/${file} hash)
    string(APPEND hashes ${hash})
  endforeach()
  string(SHA256 hash "${hashes}")
  string(SUBSTRING ${hash} 0 32 hash)
  file(WRITE ${OUTPUT} "#include <string_view>
namespace ferrule::session {
std::string_view fingerprint() { return \"${hash}\"; }
}
")
  return()
endif()

function(ferrule_fingerprint)
  set(patterns)
  foreach(module base graph ops onnx passes runtime cpu session)
    list(APPEND patterns ${PROJECT_SOURCE_DIR}/src/${module}/*.cc ${PROJECT_SOURCE_DIR}/src/${module}/*.h)
  endforeach()
  file(GLOB_RECURSE files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
  set(list ${PROJECT_BINARY_DIR}/fingerprint.txt)
  string(JOIN "\n" lines ${files})
  file(CONFIGURE OUTPUT ${list} CONTENT "${lines}\n")
  list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/)

  set(output ${PROJECT_BINARY_DIR}/fingerprint.cc)
  set(compiler "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  add_custom_command(OUTPUT ${output} DEPENDS ${files} ${list} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLIST=${list} -DOUTPUT=${output}
            "-DCOMPILER=${compiler} ${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR}"
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Hashing the sources")
  set_source_files_properties(${output} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(ferrule_session PRIVATE ${output})
endfunction()

ferrule_fingerprint()
