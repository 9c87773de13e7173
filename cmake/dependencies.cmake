include(FetchContent)
find_package(Threads REQUIRED)

# Defines ferrule::<name> for a library of which only the headers are used. Installed headers come
# first; otherwise the pinned release is fetched, and FOLDER is where its headers are.
function(ferrule_headers name)
  cmake_parse_arguments(ARG "" "HEADER;REPOSITORY;TAG;FOLDER" "SUFFIXES" ${ARGN})
  find_path(FERRULE_${name}_INCLUDE ${ARG_HEADER} PATH_SUFFIXES ${ARG_SUFFIXES})
  set(folder ${FERRULE_${name}_INCLUDE})
  if(NOT folder)
    set(shallow ON)
    if(ARG_TAG MATCHES "^[0-9a-f]+$")  # Only a tag can be cloned without the history.
      set(shallow OFF)
    endif()
    # The prefix leaves a parent project free to fetch the same library in full.
    FetchContent_Declare(ferrule_${name} GIT_REPOSITORY ${ARG_REPOSITORY} GIT_TAG ${ARG_TAG}
                         GIT_SHALLOW ${shallow} SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(ferrule_${name})
    set(folder ${ferrule_${name}_SOURCE_DIR}/${ARG_FOLDER})
  endif()
  add_library(ferrule::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(ferrule::${name} SYSTEM INTERFACE ${folder})
endfunction()

ferrule_headers(fmt HEADER fmt/core.h
  REPOSITORY https://github.com/fmtlib/fmt TAG 9.1.0 FOLDER include)
ferrule_headers(highway HEADER hwy/highway.h
  REPOSITORY https://github.com/google/highway TAG 1.0.3 FOLDER .)
ferrule_headers(protozero HEADER protozero/pbf_reader.hpp
  REPOSITORY https://github.com/mapbox/protozero TAG v1.7.1 FOLDER include)
ferrule_headers(xxhash HEADER xxhash.h
  REPOSITORY https://github.com/Cyan4973/xxHash TAG v0.8.1 FOLDER .)
if(APPLE)
  ferrule_headers(fast_float HEADER fast_float/fast_float.h
    REPOSITORY https://github.com/fastfloat/fast_float TAG v8.1.0 FOLDER include)
endif()
