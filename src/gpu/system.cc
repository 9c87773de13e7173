#include "gpu/system.h"

#include <charconv>
#include <string>
#include <system_error>
#include <vector>

#include "base/errors.h"
#include "base/files.h"
#include "ferrule/output_file.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif
#if defined(__linux__)
#include <link.h>
#endif

namespace ferrule::gpu {
namespace {

namespace fs = std::filesystem;

fs::path path_in(const char* variable) {
  const std::string text = environment(variable);
  return std::u8string(text.begin(), text.end());
}

#if defined(_WIN32)
fs::path user_cache() { return path_in("LOCALAPPDATA"); }
#else
fs::path user_cache() {
  if (fs::path chosen = path_in("XDG_CACHE_HOME"); chosen.is_absolute()) return chosen;
  const fs::path home = path_in("HOME");
  return home.empty() ? home : join(home, ".cache");
}
#endif

}  // namespace

#if defined(_WIN32)
// The search leaves out the current folder, where anybody might have put a file.
Library::Library(const char* name)
    : handle_(LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
  if (handle_ == nullptr) fail(ErrorCode::DeviceUnavailable, "{}: {}", name, last_system_error());
}

Library::Function Library::find(const char* name) const {
  return reinterpret_cast<Function>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}
#else
Library::Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
  fail(ErrorCode::DeviceUnavailable, "{}", reason != nullptr ? reason : name);
}

Library::Function Library::find(const char* name) const {
  return reinterpret_cast<Function>(dlsym(handle_, name));
}
#endif

void pin_libraries_with([[maybe_unused]] const char* symbol) {
#if defined(__linux__)
  // Listed first, since `dlopen` takes the loader's locks in the other order.
  std::vector<std::string> names;
  const auto list = [](dl_phdr_info* library, std::size_t /*size*/, void* to) {
    static_cast<std::vector<std::string>*>(to)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(list, &names);
  for (const std::string& name : names) {
    void* const handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle != nullptr && dlsym(handle, symbol) == nullptr) dlclose(handle);
  }
#endif
}

std::chrono::nanoseconds gpu_timeout() {
  const std::string text = environment("FERRULE_GPU_TIMEOUT");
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
  const fs::path chosen = path_in("FERRULE_CACHE");
  if (!chosen.empty()) return chosen == "0" ? fs::path() : chosen;
  const fs::path user = user_cache();
  return user.empty() ? user : join(user, "ferrule");
}

bool replace_file(const fs::path& path, std::span<const std::byte> contents) try {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  OutputFile file(path, OutputFile::Existing::Replace);
  file.write(contents);
  file.commit();
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace ferrule::gpu
