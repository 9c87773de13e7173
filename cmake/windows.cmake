# What the targets need on Windows alone.
if(NOT WIN32)
  return()
endif()

# A file that includes windows.h compiles alone. That header defines thousands of macros, and no
# other build checks such a file's includes.
file(GLOB_RECURSE sources cli/*.cc ort/*.cc src/*.cc trt/*.cc)
foreach(source IN LISTS sources)
  file(STRINGS ${source} includes_windows REGEX "^#include <windows.h>")
  if(includes_windows)
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()

set(ort_exports ${PROJECT_SOURCE_DIR}/ort/onnxruntime.def)
target_sources(ferrule_ort PRIVATE ${ort_exports})

# ferrule.dll has both C interfaces too, and a build that links either imports it from there. So no
# DLL of the real engine, beside the program or in System32, can take its place.
set(exports ${PROJECT_BINARY_DIR}/c_interfaces.def)
set(names "")
foreach(file ${ort_exports} ${PROJECT_SOURCE_DIR}/trt/nvinfer.def)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} lines REGEX "^  ")
  list(APPEND names ${lines})
endforeach()
list(JOIN names "\n" names)
file(CONFIGURE OUTPUT ${exports} CONTENT "EXPORTS\n${names}\n")
target_sources(ferrule_shared PRIVATE ${exports})
target_link_libraries(ferrule_shared PRIVATE ferrule_ort_exports ferrule_trt ferrule_trt_c)

if(MINGW)  # The import libraries of GNU's tools fail with Microsoft's linker, when it optimises.
  find_program(FERRULE_DLLTOOL NAMES llvm-dlltool-19 llvm-dlltool REQUIRED)
  set(imports ${PROJECT_BINARY_DIR}/c_interfaces.lib)
  add_custom_command(TARGET ferrule_shared POST_BUILD VERBATIM
    COMMAND ${FERRULE_DLLTOOL} -m i386:x86-64 -d ${exports} -D ferrule.dll -l ${imports})
else()
  set(imports $<TARGET_LINKER_FILE:ferrule_shared>)
endif()

function(install_imports folder)
  foreach(name IN LISTS ARGN)
    install(FILES ${imports} DESTINATION ${FERRULE_DROP_IN}/${folder} RENAME ${name}.lib)
  endforeach()
endfunction()
install_imports(link onnxruntime)
# Rust's `ort` 1 takes that for a static library, which for MinGW's target has this name.
install(FILES ${imports} DESTINATION ${FERRULE_DROP_IN}/link RENAME libonnxruntime.a)
foreach(name nvinfer ${FERRULE_TRT_COMPANIONS})
  install_imports(tensorrt/lib ${name} ${name}_10)
endforeach()

if(MINGW)
  enable_language(RC)
  # The objects are the DLL's too. Without this, whatever links them would export the C++ API.
  foreach(archive ferrule_static ferrule_ort_static)
    if(TARGET ${archive})
      add_custom_command(TARGET ${archive} POST_BUILD VERBATIM
        COMMAND ${CMAKE_OBJCOPY} --remove-section=.drectve $<TARGET_FILE:${archive}>)
    endif()
  endforeach()
endif()

# `number` is 1 for a program, and 2 for a DLL.
function(add_manifest target number manifest)
  if(MINGW)
    set(script ${PROJECT_BINARY_DIR}/${target}.rc)
    file(CONFIGURE OUTPUT ${script} CONTENT "${number} 24 \"${manifest}\"\n")  # 24 is RT_MANIFEST.
    set_source_files_properties(${script} PROPERTIES OBJECT_DEPENDS ${manifest})
    target_sources(${target} PRIVATE ${script})
  else()
    target_sources(${target} PRIVATE ${manifest})
  endif()
endfunction()

if(SKBUILD)
  add_manifest(ferrule_ort 2 ${PROJECT_SOURCE_DIR}/ort/onnxruntime.manifest)
endif()

# The program has a manifest, and expands wildcards, which Windows's shells leave to it.
if(TARGET ferrule_cli)
  add_manifest(ferrule_cli 1 ${PROJECT_SOURCE_DIR}/cli/ferrule.manifest)
  if(MINGW)
    set(narrow_text ${PROJECT_SOURCE_DIR}/cli/windows/narrow_text.cc)
    set_source_files_properties(${narrow_text} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    target_sources(ferrule_cli PRIVATE ${narrow_text})
    target_link_options(ferrule_cli PRIVATE LINKER:--wrap=mbrtowc)
    target_link_libraries(ferrule_cli PRIVATE -l:CRT_glob.o)
  else()
    target_link_options(ferrule_cli PRIVATE setargv.obj)
  endif()
endif()
