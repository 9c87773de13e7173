# libonnxruntime: ONNX Runtime's C interface over the public API, and what a build links it by.

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ort/*.cc)
add_library(ferrule_ort_code OBJECT ${sources})
# Its files are many and short, so one by one they would take three times as long to compile.
set_target_properties(ferrule_ort_code PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(ferrule_ort_code PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ferrule_ort_code PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferrule_ort_code PRIVATE ferrule::protozero ${CMAKE_DL_LIBS})

foreach(entry engine exports)
  add_library(ferrule_ort_${entry} OBJECT ${PROJECT_SOURCE_DIR}/ort/entries/${entry}.cc)
  target_include_directories(ferrule_ort_${entry} PRIVATE
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
endforeach()

# Libraries of custom operators call this interface, so the engine has it too, without the exports.
target_compile_definitions(ferrule_ort_engine PRIVATE FERRULE_EXPORTS)
foreach(target ferrule_shared ferrule_static)
  target_link_libraries(${target} PRIVATE ferrule_ort_code ferrule_ort_engine)
endforeach()
if(NOT SKBUILD)
  target_link_libraries(ferrule_worker_program PRIVATE ferrule_ort_code ferrule_ort_engine)
endif()

set(objects $<TARGET_OBJECTS:ferrule_ort_code> $<TARGET_OBJECTS:ferrule_ort_exports>)
add_library(ferrule_ort SHARED ${objects})
target_link_libraries(ferrule_ort PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(ferrule_ort PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1)
target_include_directories(ferrule_ort INTERFACE ${PROJECT_SOURCE_DIR})
ferrule_link_engine(ferrule_ort ${FERRULE_ENGINE_OF_DROP_IN} .. ../..)  # The second is from `link`.
ferrule_place_in_drop_in(ferrule_ort "")

set(abi ${PROJECT_SOURCE_DIR}/ort/abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi})
file(STRINGS ${abi} newest REGEX "kApiVersion = ")
string(REGEX REPLACE ".*= ([0-9]+).*" "\\1" newest "${newest}")

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # A linked program asks for the symbol version of its release. The loader wants that version to
  # exist, and then takes a symbol that has none. The first node also hides all that is C++.
  set(nodes "VERS_1.0 { local: _Z*; };\n")
  foreach(minor RANGE ${newest})
    foreach(patch RANGE 9)
      string(APPEND nodes "VERS_1.${minor}.${patch} {};\n")
    endforeach()
  endforeach()
  set(script ${PROJECT_BINARY_DIR}/onnxruntime.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${nodes}")
  set_target_properties(ferrule_ort PROPERTIES LINK_DEPENDS ${script})
  target_link_options(ferrule_ort PRIVATE
    LINKER:--version-script=${script} LINKER:--exclude-libs,ALL)
endif()

# `link` has only what a linker needs, since Rust's `ort` copies every library that it finds there.
set(link ${FERRULE_DROP_IN_BUILT}/link)
set(version 1.${newest}.0)
set(run_path "")
if(NOT WIN32)  # cmake/windows.cmake adds the import library.
  set(run_path "-Wl,-rpath,\${pcfiledir}/..")
  set(name libonnxruntime${CMAKE_SHARED_LIBRARY_SUFFIX})
  add_custom_command(TARGET ferrule_ort POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink ../$<TARGET_FILE_NAME:ferrule_ort> ${link}/${name})
  install(FILES ${link}/${name} DESTINATION ${FERRULE_DROP_IN}/link)
endif()
configure_file(cmake/libonnxruntime.pc.in ${link}/libonnxruntime.pc @ONLY)
install(FILES ${link}/libonnxruntime.pc DESTINATION ${FERRULE_DROP_IN}/link)

if(NOT SKBUILD)  # In a wheel, the link name would be a copy, and the archive another engine.
  install(FILES $<TARGET_LINKER_FILE:ferrule_ort> DESTINATION ${FERRULE_DROP_IN})
  add_library(ferrule_ort_static STATIC ${objects})
  ferrule_link_modules(ferrule_ort_static session)
  set_target_properties(ferrule_ort_static PROPERTIES
    OUTPUT_NAME onnxruntime ARCHIVE_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/static>)
  install(TARGETS ferrule_ort_static DESTINATION ${FERRULE_DROP_IN}/static)
endif()
