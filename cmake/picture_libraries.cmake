# libjpeg-turbo, and the decoders of libpng, zlib and libwebp.

# Assembles libjpeg-turbo's x86-64 routines, which CMake's compilers and their flags cannot.
function(ferrule_assemble_jpeg simd)
  set(format -felf64 -DELF -DPIC --prefix ferrule_)
  if(WIN32)
    set(format -fwin64 -DWIN64 --prefix ferrule_)
  elseif(APPLE)
    set(format -fmacho64 -DMACHO --prefix _ferrule_ --before "%define EXTN(name) name")
  endif()
  file(GLOB sources ${simd}/x86_64/*.asm)
  list(FILTER sources EXCLUDE REGEX "ext-[a-z0-9]+\\.asm$")  # The others include these.
  set(objects)
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    set(object ${PROJECT_BINARY_DIR}/third_party/${name}${CMAKE_C_OUTPUT_EXTENSION})
    add_custom_command(OUTPUT ${object} DEPENDS ${source} VERBATIM COMMENT "Assembling ${name}"
      COMMAND ${FERRULE_NASM} ${format} -w-all -D__x86_64__ -I${simd}/nasm/ -I${simd}/x86_64/
              ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  add_custom_target(ferrule_jpeg_simd DEPENDS ${objects})
  foreach(library ferrule_shared ferrule_static)
    target_sources(${library} PRIVATE ${objects})
    add_dependencies(${library} ferrule_jpeg_simd)
  endforeach()
endfunction()

function(ferrule_jpeg)
  ferrule_sources(jpeg PACKAGE libjpeg-turbo FILE jdapimin.c
    REPOSITORY https://github.com/libjpeg-turbo/libjpeg-turbo TAG 2.1.5.1)
  set(sources
    jcapimin jcapistd jccoefct jccolor jcdctmgr jchuff jcinit jcmainct jcmarker jcmaster jcomapi
    jcparam jcphuff jcprepct jcsample jdapimin jdapistd jdatadst jdatasrc jdcoefct jdcolor jddctmgr
    jdhuff jdinput jdmainct jdmarker jdmaster jdmerge jdphuff jdpostct jdsample jerror jfdctflt
    jfdctfst jfdctint jidctflt jidctfst jidctint jidctred jmemmgr jmemnobs jquant1 jquant2 jutils)
  list(TRANSFORM sources REPLACE ".+" "${jpeg}/\\0.c")

  find_program(FERRULE_NASM nasm PATH_SUFFIXES NASM)
  set(WITH_SIMD ON)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$" AND FERRULE_NASM)
    ferrule_assemble_jpeg(${jpeg}/simd)
    list(APPEND sources ${jpeg}/simd/x86_64/jsimd.c)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
    file(GLOB neon ${jpeg}/simd/arm/*.c ${jpeg}/simd/arm/aarch64/*.c)
    list(FILTER neon EXCLUDE REGEX "ext-neon\\.c$")
    list(APPEND sources ${neon})
    configure_file(${jpeg}/simd/arm/neon-compat.h.in ${FERRULE_THIRD_PARTY}/neon-compat.h @ONLY)
  else()
    message(STATUS "JPEG files are decoded without SIMD: on x86-64, that needs nasm")
    set(WITH_SIMD OFF)
    list(APPEND sources ${jpeg}/jsimd_none.c)
  endif()

  # What its own build would find. Every thread detects the same processor, so none needs a copy.
  set(THREAD_LOCAL "")
  set(VERSION 2.1)
  set(LIBJPEG_TURBO_VERSION_NUMBER 2001000)
  set(JPEG_LIB_VERSION 62)
  set(BUILD ferrule)
  set(CMAKE_PROJECT_NAME libjpeg-turbo)
  set(BITS_IN_JSAMPLE 8)
  set(MEM_SRCDST_SUPPORTED ON)
  set(SIZE_T ${CMAKE_SIZEOF_VOID_P})
  set(INLINE "__inline__ __attribute__((always_inline))")
  if(MSVC)
    set(INLINE __forceinline)
    set(HAVE_INTRIN_H ON)
  elseif(NOT WIN32)
    set(HAVE_BUILTIN_CTZL ON)
  endif()
  file(GLOB templates RELATIVE ${jpeg} ${jpeg}/j*.h.in)
  foreach(template IN LISTS templates)
    cmake_path(GET template STEM name)
    configure_file(${jpeg}/${template} ${FERRULE_THIRD_PARTY}/${name}.h @ONLY)
  endforeach()

  ferrule_names(names "(jpeg|jinit|jsimd|jconst|jcopy|jdiv|jround|jzero)_[A-Za-z0-9_]+"
    ${jpeg}/j*.h ${jpeg}/jerror.c ${jpeg}/simd/jsimd.h)
  ferrule_third_party(jpeg SOURCES ${sources} INCLUDES ${jpeg} HEADERS stdio.h jpeglib.h jerror.h
    NAMES ${names} DEFINITIONS NO_GETENV NO_PUTENV NEON_INTRINSICS)
endfunction()

function(ferrule_png)
  ferrule_sources(zlib PACKAGE zlib FILE inflate.c
    REPOSITORY https://github.com/madler/zlib TAG v1.3.1)
  set(sources adler32 crc32 inffast inflate inftrees zutil)
  list(TRANSFORM sources REPLACE ".+" "${zlib}/\\0.c")
  ferrule_names(names "(adler32|crc32|inflate|zlib)[A-Za-z0-9_]*" ${zlib}/*.h ${sources})
  ferrule_third_party(zlib SOURCES ${sources} INCLUDES ${zlib} HEADERS zlib.h
    NAMES ${names} get_crc_table z_errmsg zcalloc zcfree zError)

  ferrule_sources(png PACKAGE libpng1.6 FILE pngread.c
    REPOSITORY https://github.com/pnggroup/libpng TAG v1.6.59)
  set(sources png pngerror pngget pngmem pngread pngrio pngrtran pngrutil pngset pngtrans
    intel/intel_init intel/filter_sse2_intrinsics)
  list(TRANSFORM sources REPLACE ".+" "${png}/\\0.c")
  # Its usual settings, less writing and the other interfaces.
  file(READ ${png}/scripts/pnglibconf.h.prebuilt settings)
  string(REGEX REPLACE
    "#define PNG_(WRITE|SAVE_INT|SIMPLIFIED|PROGRESSIVE|STDIO|CONSOLE)[A-Za-z0-9_]*_SUPPORTED" ""
    settings "${settings}")
  file(CONFIGURE OUTPUT ${FERRULE_THIRD_PARTY}/pnglibconf.h
    CONTENT "#include <third_party/zlib_names.h>\n${settings}")
  ferrule_names(names "png_[A-Za-z0-9_]+" ${png}/png.h ${png}/pngpriv.h)
  ferrule_third_party(png SOURCES ${sources} INCLUDES ${png} ${zlib} HEADERS png.h NAMES ${names}
    DEFINITIONS PNG_NO_USE_READ_MACROS PNG_INTEL_SSE PNG_ARM_NEON_OPT=0 PNG_POWERPC_VSX_OPT=0)
endfunction()

function(ferrule_webp)
  ferrule_sources(webp PACKAGE libwebp FILE src/demux/demux.c
    REPOSITORY https://github.com/webmproject/libwebp TAG v1.5.0)
  file(GLOB sources RELATIVE ${webp}/src ${webp}/src/dec/*.c ${webp}/src/dsp/*.c ${webp}/src/utils/*.c)
  list(FILTER sources EXCLUDE REGEX "enc|cost|ssim|writer|palette|levels_utils|mips|msa")
  list(APPEND sources demux/demux.c)
  list(TRANSFORM sources PREPEND ${webp}/src/)
  ferrule_names(names "k?(WebP|VP8)[A-Za-z0-9_]+" ${sources} ${webp}/src/dsp/*.h)
  # This header defines some functions' names as macros, which would undo the prefix.
  file(READ ${webp}/src/utils/bit_reader_utils.h header)
  string(REPLACE "N, L) VP8Get" "N, L) ferrule_VP8Get" header "${header}")
  file(CONFIGURE OUTPUT ${FERRULE_THIRD_PARTY}/src/utils/bit_reader_utils.h CONTENT "${header}" @ONLY)
  # Without WEBP_USE_THREAD it has no lock for a fork to catch.
  ferrule_third_party(webp SOURCES ${sources} INCLUDES ${webp} HEADERS src/webp/demux.h
    NAMES ${names} ReadHuffmanCodesHelper DEFINITIONS WEBP_REDUCE_SIZE WEBP_EXTERN=extern)
endfunction()

ferrule_jpeg()
ferrule_png()
ferrule_webp()
