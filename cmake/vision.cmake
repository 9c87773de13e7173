# Pictures in, boxes out. It is part of the library, and runs models through the public API.

ferrule_headers(stb HEADER stb_easy_font.h SUFFIXES stb
  REPOSITORY https://github.com/nothings/stb TAG 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55 FOLDER .)
ferrule_module(vision USES base LINKS ferrule::highway ferrule::protozero ferrule::stb)
include(cmake/picture_libraries.cmake)
include(cmake/text_libraries.cmake)

# The macros of C libraries must not reach other files.
file(GLOB with_macros src/vision/pictures/jpeg.cc)
set_source_files_properties(${with_macros} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_link_libraries(ferrule_shared PRIVATE ferrule_vision)
target_link_libraries(ferrule_static PRIVATE ferrule_vision)
