# libonnxruntime: ONNX Runtime's C interface over the public API. It lies in a folder of its own,
# where only `ferrule exec` sends the loader.

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ort/*.cc)
add_library(ferrule_ort SHARED ${sources})
set_target_properties(ferrule_ort PROPERTIES
  OUTPUT_NAME onnxruntime SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/drop_in>
  RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/drop_in>)
# Its files are many and short, so one by one they would take three times as long to compile.
set_target_properties(ferrule_ort PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(ferrule_ort PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(ferrule_ort PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferrule_ort PRIVATE ferrule::static ferrule::protozero)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # A linked program asks for the symbol version of its release. The loader wants that version to
  # exist, and then takes a symbol that has none. The first node also hides all that is C++.
  set(abi ${PROJECT_SOURCE_DIR}/ort/abi.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi})
  file(STRINGS ${abi} newest REGEX "kApiVersion = ")
  string(REGEX MATCH "= ([0-9]+)" newest "${newest}")
  set(nodes "VERS_1.0 { local: _Z*; };\n")
  foreach(minor RANGE ${CMAKE_MATCH_1})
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

if(SKBUILD)  # A wheel would hold the link as a second copy.
  install(TARGETS ferrule_ort LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/lib/ferrule NAMELINK_SKIP
          RUNTIME DESTINATION ${SKBUILD_DATA_DIR}/lib/ferrule)
else()
  install(TARGETS ferrule_ort DESTINATION lib/ferrule)
endif()
if(TARGET ferrule_cli)
  add_dependencies(ferrule_cli ferrule_ort)
endif()
