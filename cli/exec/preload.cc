// The library for LD_PRELOAD. It sends a program to the engine, the libonnxruntime.so.1 beside it,
// where LD_LIBRARY_PATH would lose: to an RPATH, to a path given to dlopen, or to a tool such as
// cargo that puts its own folders first.
//
// It has ONNX Runtime's soname and exports, so what is linked to any ONNX Runtime calls the
// functions here. It also has a dlopen, for a program that opens ONNX Runtime itself, and an
// exit, so that the engine can close its GPUs first whichever thread calls that.
//
// Every process under `ferrule exec` loads this. So it needs only the C library, and has no
// constructor and no thread-local data. The engine is loaded when it is first called.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

// A program may bring a glibc of its own, older than the one that this is built with.
#if defined(__x86_64__)
#define FROM_ANY_GLIBC(name) asm(".symver " #name "," #name "@GLIBC_2.2.5")
#elif defined(__aarch64__)
#define FROM_ANY_GLIBC(name) asm(".symver " #name "," #name "@GLIBC_2.17")
#else
#define FROM_ANY_GLIBC(name)
#endif
FROM_ANY_GLIBC(dladdr);
FROM_ANY_GLIBC(dlerror);
FROM_ANY_GLIBC(dlsym);

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace {

using Open = void*(const char*, int);
using OpenIn = void*(Lmid_t, const char*, int);
using Hook = void();

/// One for each copy of the engine in the process.
std::atomic<Hook*> exit_hooks[8];

/// The function that the program would have called without this library.
template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::string_view file_name(const char* path) {
  if (path == nullptr) return {};
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

bool skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

std::size_t skip_all(std::string_view& text, std::string_view characters) {
  const std::size_t count = std::min(text.find_first_not_of(characters), text.size());
  text.remove_prefix(count);
  return count;
}

/// True for "libonnxruntime.so", also without "lib", with the hash that a wheel gives a bundled
/// library, and with any version after it.
[[gnu::noinline]] bool is_onnx_runtime(const char* path) {
  std::string_view name = file_name(path);
  skip(name, "lib");
  if (!skip(name, "onnxruntime")) return false;
  if (skip(name, "-") && skip_all(name, "0123456789abcdef") != 8) return false;
  if (!skip(name, ".so")) return false;
  skip_all(name, ".0123456789");
  return name.empty();
}

/// True for any other file with "onnxruntime" in its name, if its path is the same for all callers.
[[gnu::noinline]] bool is_suspect(const char* path) {
  return file_name(path).find("onnxruntime") != std::string_view::npos &&
         std::strchr(path, '/') != nullptr && std::strchr(path, '$') == nullptr;
}

[[gnu::noinline]] void* open_engine(int flags, Lmid_t space = LM_ID_BASE) {
  constexpr char kEngine[] = "libonnxruntime.so.1";
  char path[PATH_MAX + sizeof kEngine];
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_engine), &self);
  // If this file is gone, so is the engine, and the loader will say so.
  if (realpath(self.dli_fname, path) == nullptr) {
    std::snprintf(path, PATH_MAX, "%s", self.dli_fname);
  }
  std::memcpy(path + std::strlen(path) - file_name(path).size(), kEngine, sizeof kEngine);
  return space == LM_ID_BASE ? next<Open>("dlopen")(path, flags)
                             : next<OpenIn>("dlmopen")(space, path, flags);
}

/// Whether `library`, opened as `path`, has ONNX Runtime inside rather than being linked to it.
bool holds_onnx_runtime(void* library, const char* path) {
  if (file_name(path).starts_with("onnxruntime_pybind11_state")) return true;
  void* entry = dlsym(library, "OrtGetApiBase");
  dlerror();  // The program's call has succeeded, whatever came of this one.
  Dl_info holder{};
  return entry != nullptr && dladdr(entry, &holder) != 0 &&
         file_name(holder.dli_fname) == file_name(path);
}

[[gnu::noinline]] void* open_and_warn(const char* path, int flags) {
  void* library = next<Open>("dlopen")(path, flags);
  if (library != nullptr && holds_onnx_runtime(library, path)) {
    dprintf(STDERR_FILENO,
            "ferrule: warning: this process has opened %s, and runs on the ONNX Runtime in it\n",
            path);
  }
  return library;
}

/// The engine's function `name`, which is kept in `known`. Ends the process if there is none, as
/// the loader would.
void* engine_function(std::atomic<void*>& known, const char* name) {
  if (void* function = known.load(std::memory_order_acquire)) return function;
  void* engine = open_engine(RTLD_NOW);
  void* function = engine != nullptr ? dlsym(engine, name) : nullptr;
  if (function == nullptr) {
    dprintf(STDERR_FILENO, "ferrule: error: %s\n", dlerror());
    _exit(127);
  }
  known.store(function, std::memory_order_release);
  return function;
}

}  // namespace

// The loader takes $ORIGIN and the RUNPATH from the code that it will return to. So these two must
// end in tail calls, unless the path depends on neither. What they call is not inlined, since a
// local variable whose address is taken can prevent a tail call.

EXPORT void* dlopen(const char* path, int flags) noexcept {
  if (is_onnx_runtime(path)) return open_engine(flags);
  if (is_suspect(path)) return open_and_warn(path, flags);
  return next<Open>("dlopen")(path, flags);
}

EXPORT void* dlmopen(Lmid_t space, const char* path, int flags) noexcept {
  if (is_onnx_runtime(path)) return open_engine(flags, space);
  return next<OpenIn>("dlmopen")(space, path, flags);
}

EXPORT void ferrule_before_exit(Hook* hook) noexcept {
  for (std::atomic<Hook*>& slot : exit_hooks) {
    if (Hook* none = nullptr; slot.compare_exchange_strong(none, hook)) return;
  }
}

// The engine looks for this among a thread's callers, so it must not end in a tail call.
EXPORT void exit(int status) noexcept {
  for (const std::atomic<Hook*>& slot : exit_hooks) {
    if (Hook* const hook = slot) hook();
  }
  next<void(int)>("exit")(status);
  std::abort();
}

EXPORT const void* OrtGetApiBase() {
  static std::atomic<void*> known;
  return reinterpret_cast<const void* (*)()>(engine_function(known, __func__))();
}

// Those that take other arguments are refused by the engine, which reads none.
#define PROVIDER(name)                                                                 \
  EXPORT void* OrtSessionOptionsAppendExecutionProvider##name(void* options, int id) { \
    static std::atomic<void*> known;                                                   \
    void* function = engine_function(known, __func__);                                 \
    return reinterpret_cast<void* (*)(void*, int)>(function)(options, id);             \
  }

PROVIDER(_CPU)
PROVIDER(_CUDA)
PROVIDER(_Tensorrt)
PROVIDER(_DML)
PROVIDER(Ex_DML)
PROVIDER(_Dnnl)
PROVIDER(_MIGraphX)
PROVIDER(_ROCM)
