// A module for glibc's LD_AUDIT: a program that loads ONNX Runtime gets the library that lies
// beside this module. LD_LIBRARY_PATH alone loses to DT_RPATH, to a path given to dlopen, and to a
// tool such as cargo that puts its own folders first.
//
// Every process under `ferrule exec` loads this, so it needs the C library and nothing else.

#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace {

char replacement[PATH_MAX];  // Written once, before the program starts.

const char* file_name(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

/// True for "libonnxruntime.so", also without "lib" and with any version after it.
bool is_onnx_runtime(const char* name) {
  constexpr char kStem[] = "onnxruntime.so";
  constexpr std::size_t kLength = sizeof kStem - 1;
  if (std::strncmp(name, "lib", 3) == 0) name += 3;
  if (std::strncmp(name, kStem, kLength) != 0) return false;
  const char* version = name + kLength;
  return version[std::strspn(version, ".0123456789")] == '\0';
}

}  // namespace

extern "C" {

/// The loader's first call. It drops a module that returns 0.
[[gnu::visibility("default")]] unsigned la_version(unsigned /*the loader's*/) {
  Dl_info self;
  if (dladdr(replacement, &self) == 0) return 0;
  const auto folder_length = static_cast<int>(file_name(self.dli_fname) - self.dli_fname);
  const int length = std::snprintf(replacement, sizeof replacement, "%.*slibonnxruntime.so.1",
                                   folder_length, self.dli_fname);
  return length > 0 && length < PATH_MAX ? 1 : 0;
}

/// Called with each name that the program asks for, before any search.
[[gnu::visibility("default")]] char* la_objsearch(const char* name, std::uintptr_t* /*cookie*/,
                                                  unsigned stage) {
  const bool replaced = stage == LA_SER_ORIG && is_onnx_runtime(file_name(name));
  return replaced ? replacement : const_cast<char*>(name);
}

}  // extern "C"
