// plugin_host PLUGIN DEVICE ROUNDS opens a plugin, and closes it with its sessions alive, each time
// on a thread that ends afterwards. It exits with 42 if all goes well.
#include <cstdio>
#include <cstdlib>
#include <thread>

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace {

#if defined(_WIN32)
HMODULE open_plugin(const char* file) { return LoadLibraryA(file); }
void* find_in(HMODULE plugin, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(plugin, name));
}
void close_plugin(HMODULE plugin) { FreeLibrary(plugin); }
bool is_loaded(void* code) {
  void* module = nullptr;
  return RtlPcToFileHeader(code, &module) != nullptr;
}
#else
void* open_plugin(const char* file) { return dlopen(file, RTLD_NOW); }
void* find_in(void* plugin, const char* name) { return dlsym(plugin, name); }
void close_plugin(void* plugin) { dlclose(plugin); }
bool is_loaded(void* code) {
  Dl_info info;
  return dladdr(code, &info) != 0;
}
#endif

/// Null if there is none.
const char* problem_with(const char* file, const char* device) {
  auto* const plugin = open_plugin(file);
  if (plugin == nullptr) return "cannot open the plugin";
  void* code = reinterpret_cast<void* (*)(const char*)>(find_in(plugin, "use_ferrule"))(device);
  close_plugin(plugin);
  if (code == nullptr) return "wrong results";
  return is_loaded(code) ? nullptr : "the workers' code has been unloaded";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const char* problem = nullptr;
  for (int rounds = std::atoi(argv[3]); rounds > 0 && problem == nullptr; --rounds) {
    std::thread([&] { problem = problem_with(argv[1], argv[2]); }).join();
  }
  if (problem != nullptr) std::puts(problem);
  return 42;
}
