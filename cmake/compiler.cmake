set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(FERRULE_CCACHE ccache)
if(FERRULE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${FERRULE_CCACHE})
endif()

if(NOT MSVC)
  # The hot loops are vectorised by hand, so -O3 would only lengthen the build.
  string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  # Without contraction, a sum rounds the same way wherever the compiler inlines it.
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
endif()

if(MSVC)
  add_compile_options(/utf-8 /bigobj /permissive- /Zc:__cplusplus /Zc:preprocessor)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _USE_MATH_DEFINES)
elseif(MINGW)
  # GCC does not align Windows's stack for the vectors that it spills.
  add_compile_options(-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  add_link_options(-static)  # So that nothing needs a DLL that Windows lacks.
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
endif()

if(FERRULE_SANITIZE)
  # Instrumented code takes three times as long to compile at -O1, and longer still if unrolled.
  add_compile_options(-fsanitize=${FERRULE_SANITIZE} -fno-sanitize-recover=all -g1 -Og)
  add_compile_definitions(FERRULE_UNROLL= FERRULE_SANITIZED)
  add_link_options(-fsanitize=${FERRULE_SANITIZE})
endif()
