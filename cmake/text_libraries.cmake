# HarfBuzz shapes and outlines text, and libyaml reads YAML.

target_link_libraries(ferrule_vision PRIVATE ferrule::json ferrule::utf8)

# stb's macros must not reach other files.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/vision/drawing/stb_font.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)

# Only releases that are new enough to give outlines have this file.
ferrule_sources(harfbuzz PACKAGE harfbuzz FILE src/graph/graph.hh
  REPOSITORY https://github.com/harfbuzz/harfbuzz TAG 10.2.0)
# All of it goes in a namespace, with C++'s linkage. What it includes must stay outside that.
file(CONFIGURE OUTPUT ${FERRULE_THIRD_PARTY}/harfbuzz_in_namespace.h CONTENT [[
#include <inttypes.h>
#include <stddef.h>
namespace ferrule_harfbuzz {
#include <hb.h>
#include <hb-ot.h>
}
using namespace ferrule_harfbuzz;
]])
set(headers algorithm atomic cassert cerrno cfloat cinttypes climits clocale cmath cstdarg cstddef
  cstdint cstdio cstdlib cstring functional initializer_list math.h memory mutex new stdlib.h
  type_traits utility)
if(WIN32)
  list(APPEND headers intrin.h windows.h)
endif()
list(TRANSFORM headers REPLACE ".+" "#include <\\0>\n")
string(JOIN "" headers ${headers})
set(source ${PROJECT_BINARY_DIR}/third_party/third_party_harfbuzz.cc)
file(CONFIGURE OUTPUT ${source} CONTENT [[${headers}
namespace ferrule_harfbuzz::std {  // It specialises std::hash.
using namespace ::std;
template <class T> struct hash : ::std::hash<T> {};
}
using namespace ferrule_harfbuzz;
namespace ferrule_harfbuzz {
#include <harfbuzz.cc>
}
]])
set(names hb_ucd_get_unicode_funcs)  # These few insist on C's linkage.
foreach(ending "" r_face_data_create r_face_data_destroy r_font_data_create r_font_data_destroy)
  list(APPEND names _hb_ot_shape${ending} _hb_fallback_shape${ending})
endforeach()
ferrule_third_party(harfbuzz SOURCES ${source} INCLUDES ${harfbuzz}/src
  HEADERS harfbuzz_in_namespace.h NAMES ${names}
  DEFINITIONS HB_NO_ATEXIT HB_NO_GETENV HB_NO_SETLOCALE HB_NO_MMAP HB_DISABLE_DEPRECATED
    HB_NO_BUFFER_MESSAGE HB_NO_BUFFER_SERIALIZE HB_NO_BUFFER_VERIFY HB_NO_MATH HB_NO_META
    HB_NO_BITMAP HB_NO_COLOR HB_NO_PAINT HB_NO_HINTING HB_NO_NAME HB_NO_STYLE HB_NO_VERTICAL
    HB_NO_FACE_COLLECT_UNICODES HB_NO_LAYOUT_COLLECT_GLYPHS HB_NO_LAYOUT_FEATURE_PARAMS
    HB_NO_LAYOUT_UNUSED HB_NO_OT_FONT_GLYPH_NAMES HB_NO_LANGUAGE_LONG HB_NO_BORING_EXPANSION
    HB_NO_PRAGMA_GCC_DIAGNOSTIC HB_BEGIN_DECLS= HB_END_DECLS=
    _USE_MATH_DEFINES)  # MinGW has no M_PI without it.

ferrule_sources(yaml PACKAGE libyaml FILE src/scanner.c
  REPOSITORY https://github.com/yaml/libyaml TAG 0.2.5)
ferrule_names(names "yaml_[a-z_]+" ${yaml}/include/yaml.h ${yaml}/src/*.[ch])
set(sources api.c parser.c reader.c scanner.c)
list(TRANSFORM sources PREPEND ${yaml}/src/)
ferrule_third_party(yaml SOURCES ${sources} INCLUDES ${yaml}/include HEADERS yaml.h NAMES ${names}
  DEFINITIONS YAML_DECLARE_STATIC YAML_VERSION_MAJOR=0 YAML_VERSION_MINOR=2 YAML_VERSION_PATCH=5
    YAML_VERSION_STRING="0.2.5")
