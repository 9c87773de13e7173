// plugin_host PLUGIN DEVICE closes a plugin whose sessions are alive, before the thread that used
// it ends. It exits with 42 if all goes well.
#include <dlfcn.h>

#include <cstdio>
#include <thread>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const char* problem = nullptr;
  std::thread([&] {
    void* plugin = dlopen(argv[1], RTLD_NOW);
    if (plugin == nullptr) {
      problem = "cannot open the plugin";
      return;
    }
    void* code = reinterpret_cast<void* (*)(const char*)>(dlsym(plugin, "use_ferrule"))(argv[2]);
    dlclose(plugin);
    if (Dl_info info; code == nullptr) {
      problem = "wrong results";
    } else if (dladdr(code, &info) == 0) {
      problem = "the workers' code has been unloaded";
    }
  }).join();
  if (problem != nullptr) std::puts(problem);
  return 42;
}
