# Builds for any x86-64 Linux with glibc 2.17 or later. make/wheels.mk installs the compiler, which is
# conda-forge's GCC with that glibc's headers and libraries.
get_filename_component(tools ${CMAKE_CURRENT_LIST_DIR}/../../.cache/manylinux/bin ABSOLUTE)
set(CMAKE_C_COMPILER ${tools}/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/x86_64-conda-linux-gnu-g++)

# Debian's header-only libraries serve any system. They lie among its glibc's, so that folder comes
# last.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include")

# Such a system's own C++ runtime is too old.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -pthread")
endforeach()
