# What the targets need on Windows alone.
if(NOT WIN32)
  return()
endif()

# A file that includes windows.h compiles alone. That header defines thousands of macros, and no
# other build checks such a file's includes.
file(GLOB_RECURSE sources cli/*.cc ort/*.cc src/*.cc)
foreach(source IN LISTS sources)
  file(STRINGS ${source} includes_windows REGEX "^#include <windows.h>")
  if(includes_windows)
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()

target_sources(ferrule_ort PRIVATE ${PROJECT_SOURCE_DIR}/ort/onnxruntime.def)

if(MINGW)
  # The objects are the DLL's too. Without this, whatever links them would export the C++ API.
  add_custom_command(TARGET ferrule_static POST_BUILD VERBATIM
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.drectve $<TARGET_FILE:ferrule_static>)
endif()

# The program has a manifest, and expands wildcards, which Windows's shells leave to it.
if(TARGET ferrule_cli)
  set(manifest ${PROJECT_SOURCE_DIR}/cli/ferrule.manifest)
  if(MINGW)
    enable_language(RC)
    set(script ${PROJECT_BINARY_DIR}/manifest.rc)
    file(CONFIGURE OUTPUT ${script} CONTENT "1 24 \"${manifest}\"\n")  # 24 is RT_MANIFEST.
    set_source_files_properties(${script} PROPERTIES OBJECT_DEPENDS ${manifest})
    set(narrow_text ${PROJECT_SOURCE_DIR}/cli/windows/narrow_text.cc)
    set_source_files_properties(${narrow_text} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    target_sources(ferrule_cli PRIVATE ${script} ${narrow_text})
    target_link_options(ferrule_cli PRIVATE LINKER:--wrap=mbrtowc)
    target_link_libraries(ferrule_cli PRIVATE -l:CRT_glob.o)
  else()
    target_sources(ferrule_cli PRIVATE ${manifest})
    target_link_options(ferrule_cli PRIVATE setargv.obj)
  endif()
endif()
