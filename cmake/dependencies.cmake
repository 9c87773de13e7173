include(FetchContent)
find_package(Threads REQUIRED)

# Clones a release, and sets `variable` to its folder. Its own build files are not used.
function(ferrule_fetch variable name repository tag)
  set(shallow ON)
  if(tag MATCHES "^[0-9a-f]+$")  # Only a tag can be cloned without the history.
    set(shallow OFF)
  endif()
  # The prefix leaves a parent project free to fetch the same library in full.
  FetchContent_Declare(ferrule_${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag}
                       GIT_SHALLOW ${shallow} SOURCE_SUBDIR not-built)
  FetchContent_MakeAvailable(ferrule_${name})
  set(${variable} ${ferrule_${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Defines ferrule::<name> for a library of which only the headers are used. Installed headers come
# first; otherwise the pinned release is fetched, and FOLDER is where its headers are.
function(ferrule_headers name)
  cmake_parse_arguments(ARG "" "HEADER;REPOSITORY;TAG;FOLDER" "SUFFIXES" ${ARGN})
  find_path(FERRULE_${name}_INCLUDE ${ARG_HEADER} PATH_SUFFIXES ${ARG_SUFFIXES})
  set(folder ${FERRULE_${name}_INCLUDE})
  if(NOT folder)
    ferrule_fetch(folder ${name} ${ARG_REPOSITORY} ${ARG_TAG})
    string(APPEND folder /${ARG_FOLDER})
  endif()
  add_library(ferrule::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(ferrule::${name} SYSTEM INTERFACE ${folder})
endfunction()

ferrule_headers(fmt HEADER fmt/core.h
  REPOSITORY https://github.com/fmtlib/fmt TAG 9.1.0 FOLDER include)
ferrule_headers(json HEADER nlohmann/json.hpp
  REPOSITORY https://github.com/nlohmann/json TAG v3.11.2 FOLDER single_include)
ferrule_headers(protozero HEADER protozero/pbf_reader.hpp
  REPOSITORY https://github.com/mapbox/protozero TAG v1.7.1 FOLDER include)
ferrule_headers(utf8 HEADER utf8/cpp17.h SUFFIXES utf8cpp
  REPOSITORY https://github.com/nemtrif/utfcpp TAG v3.2.3 FOLDER source)
ferrule_headers(xxhash HEADER xxhash.h
  REPOSITORY https://github.com/Cyan4973/xxHash TAG v0.8.1 FOLDER .)
if(APPLE)
  ferrule_headers(fast_float HEADER fast_float/fast_float.h
    REPOSITORY https://github.com/fastfloat/fast_float TAG v8.1.0 FOLDER include)
endif()

# Distributions lag far behind Highway, so the build takes the headers of conda-forge's package,
# which serve every system. To build offline, name the folder that holds `hwy`.
set(FERRULE_HIGHWAY "" CACHE PATH "The headers of Highway 1.4, in place of a download")
if(NOT FERRULE_HIGHWAY)
  FetchContent_Declare(ferrule_hwy DOWNLOAD_NAME libhwy.zip DOWNLOAD_EXTRACT_TIMESTAMP ON
    URL https://conda.anaconda.org/conda-forge/linux-64/libhwy-1.4.0-h57c4cff_2.conda
    URL_HASH SHA256=06ab9eb5db305b29f0f671dced4a43eca4b0c1990351bad963d25341057f74d4)
  FetchContent_MakeAvailable(ferrule_hwy)
  file(GLOB package ${ferrule_hwy_SOURCE_DIR}/pkg-*)
  file(ARCHIVE_EXTRACT INPUT ${package} DESTINATION ${ferrule_hwy_SOURCE_DIR} PATTERNS include)
  set(FERRULE_HIGHWAY ${ferrule_hwy_SOURCE_DIR}/include)
endif()
add_library(ferrule::highway INTERFACE IMPORTED GLOBAL)
target_include_directories(ferrule::highway SYSTEM INTERFACE ${FERRULE_HIGHWAY})
