# Builds for 64-bit Windows with Debian's MinGW, and runs what it builds under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

set(CMAKE_FIND_ROOT_PATH /usr/x86_64-w64-mingw32)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Debian's header-only libraries serve any system. They lie among Linux's own headers, so that
# folder comes last.
set(CMAKE_SYSTEM_INCLUDE_PATH /usr/include)
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include")
set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest CACHE PATH "")

# The compiler is about a tenth faster if it collects no garbage below a gigabyte.
string(APPEND CMAKE_CXX_FLAGS_INIT " --param=ggc-min-heapsize=1000000")
