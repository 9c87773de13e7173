#include "gpu/system.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#if defined(_WIN32)
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#include <unistd.h>
#endif

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::gpu {
namespace {

namespace fs = std::filesystem;

#if defined(_WIN32)
std::FILE* create_file(const fs::path& path) { return _wfopen(path.c_str(), L"wbxN"); }

fs::path user_cache() {
  const wchar_t* folder = _wgetenv(L"LOCALAPPDATA");
  return folder != nullptr ? folder : L"";
}
#else
std::FILE* create_file(const fs::path& path) { return std::fopen(path.c_str(), "wbxe"); }

fs::path user_cache() {
  if (environment("XDG_CACHE_HOME").starts_with('/')) return environment("XDG_CACHE_HOME");
  return environment("HOME").empty() ? fs::path() : join(environment("HOME"), ".cache");
}
#endif

}  // namespace

#if defined(_WIN32)
std::int64_t process_id() { return 0; }  // It cannot fork.

bool is_detaching() {
  const auto ask = reinterpret_cast<Library::Function>(
      GetProcAddress(GetModuleHandleA("ntdll.dll"), "RtlDllShutdownInProgress"));
  return ask != nullptr && reinterpret_cast<BOOLEAN(NTAPI*)()>(ask)() != 0;
}

// The search leaves out the current folder, where anybody might have put a file.
Library::Library(const char* name)
    : handle_(LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
  if (handle_ != nullptr) return;
  const std::string reason = std::system_category().message(static_cast<int>(GetLastError()));
  fail(ErrorCode::DeviceUnavailable, "{}: {}", name, reason);
}

Library::Function Library::find(const char* name) const {
  return reinterpret_cast<Function>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}
#else
std::int64_t process_id() { return getpid(); }

bool is_detaching() { return false; }

Library::Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
  fail(ErrorCode::DeviceUnavailable, "{}", reason != nullptr ? reason : name);
}

Library::Function Library::find(const char* name) const {
  return reinterpret_cast<Function>(dlsym(handle_, name));
}
#endif

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): ferrule never sets one.
  return value != nullptr ? value : "";
}

std::chrono::nanoseconds gpu_timeout() {
  const std::string_view text = environment("FERRULE_GPU_TIMEOUT");
  if (text.empty()) return std::chrono::minutes(2);
  int seconds = 0;
  const char* last = text.data() + text.size();
  if (std::from_chars(text.data(), last, seconds).ptr != last || seconds < 1) {
    invalid(R"(FERRULE_GPU_TIMEOUT: expected a whole number of seconds, 1 or more, got "{}")",
            text);
  }
  return std::chrono::seconds(seconds);
}

fs::path cache_folder() {
  const std::string_view chosen = environment("FERRULE_CACHE");
  if (!chosen.empty()) return chosen == "0" ? fs::path() : fs::path(chosen);
  const fs::path user = user_cache();
  return user.empty() ? user : join(user, "ferrule");
}

bool replace_file(const fs::path& path, std::span<const std::byte> contents) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const fs::path draft = path.native() + fs::path(format(".{}-{}", process_id(), now)).native();
  std::FILE* file = create_file(draft);
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (std::fclose(file) == 0 && written) {
    fs::rename(draft, path, error);
    if (!error) return true;
  }
  fs::remove(draft, error);
  return false;
}

}  // namespace ferrule::gpu
