// Loading libraries of custom operators. None is ever unloaded: its kernels may be running, or wait
// to be destroyed, on any thread.
#if defined(_WIN32)
#include <windows.h>
// After the above.
#include <psapi.h>
#else
#include <dlfcn.h>
#endif

#include <array>
#include <system_error>

#include "ort/api.h"
#include "ort/custom.h"
#include "ort/options.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

using Register = OrtStatus* (*)(OrtSessionOptions*, const OrtApiBase*);

std::string in_quotes(Path path) {
  const std::u8string text = path.u8string();
  return joined("\"", std::string(text.begin(), text.end()), "\"");
}

[[noreturn]] void cannot_load(Path path, Text cause) {
  throw Error(ErrorCode::NotFound,
              joined("cannot load the library of operators ", in_quotes(path), ": ", cause));
}

#if defined(_WIN32)

void* open_for_good(Path path) {
  const HMODULE library =
      LoadLibraryExW(path.c_str(), nullptr, path.is_absolute() ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
  if (library == nullptr) {
    cannot_load(path, std::system_category().message(static_cast<int>(GetLastError())));
  }
  HMODULE pinned = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<LPCWSTR>(library), &pinned);
  return library;
}

/// A null library stands for all that are loaded.
AnyFunction find_function(void* library, const char* name) {
  std::array<HMODULE, 1024> modules = {static_cast<HMODULE>(library)};
  DWORD bytes = 0;
  if (library == nullptr) {
    K32EnumProcessModules(GetCurrentProcess(), modules.data(), sizeof modules, &bytes);
  }
  for (const HMODULE each : modules) {
    const FARPROC found = each != nullptr ? GetProcAddress(each, name) : nullptr;
    if (found != nullptr) return reinterpret_cast<AnyFunction>(found);
  }
  return nullptr;
}

#else

void* open_for_good(Path path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library != nullptr) return library;
  std::string cause = dlerror();
  if (cause.find("symbol: Py") != Text::npos || cause.find("symbol: _Py") != Text::npos) {
    cause +=
        ". It needs Python in its process, so a command, a C++ program or an isolated session "
        "needs a build of it without Python";
  }
  cannot_load(path, cause);
}

/// A null library stands for all that are loaded.
AnyFunction find_function(void* library, const char* name) {
  return reinterpret_cast<AnyFunction>(dlsym(library != nullptr ? library : RTLD_DEFAULT, name));
}

#endif

/// Such a library would pass ferrule's objects to that engine's table, and crash there.
bool is_linked_to_other_engine(void* library) {
  AnyFunction entry = find_function(library, "OrtGetApiBase");
  if (entry == nullptr) return false;
  if (const AnyFunction global = find_function(nullptr, "OrtGetApiBase")) entry = global;
  const OrtApiBase& base = *reinterpret_cast<const OrtApiBase* (*)()>(entry)();
  return Text(base.GetVersionString()) != kRelease ||
         !Text(base.GetApi(kApiVersion)->GetBuildInfoString()).starts_with("ferrule");
}

/// A function that fails registers nothing. One in C++ may throw.
void call_to_register(AnyFunction function, OrtSessionOptions& options, Text name) {
  const size_t before = options.domains.size();
  try {
    throw_if_failed(reinterpret_cast<Register>(function)(&options, &api_base()));
  } catch (const std::exception& error) {
    options.domains.resize(before);
    throw Error(ErrorCode::Failed, joined(name, " did not register its operators: ", error.what()));
  }
}

/// A bare name that is no file here is left to the system's search.
void* register_library(OrtSessionOptions& options, Path given) {
  if (given.empty()) invalid("the path of the library of operators is empty");
  std::error_code ignored;
  const bool is_file = given.has_parent_path() || std::filesystem::exists(given, ignored);
  const std::filesystem::path path = is_file ? std::filesystem::absolute(given) : given;
  void* const library = open_for_good(path);
  const AnyFunction function = find_function(library, "RegisterCustomOps");
  if (function == nullptr) {
    invalid(in_quotes(path), " is no library of operators: it does not export RegisterCustomOps");
  }
  const size_t before = options.domains.size();
  if (is_linked_to_other_engine(library)) {
    unsupported(in_quotes(path),
                " is linked to ONNX Runtime's own library: run the program under `ferrule exec`, "
                "or build it with ORT_API_MANUAL_INIT and without that link");
  }
  call_to_register(function, options, in_quotes(path));
  for (OrtCustomOpDomain& domain : std::span(options.domains).subspan(before))
    domain.library = path;
  return library;
}

}  // namespace

void RegisterCustomOpsLibrary(OrtSessionOptions& options, Text path, void*& library) {
  library = register_library(options, std::u8string(path.begin(), path.end()));
}

void RegisterCustomOpsLibrary_V2(OrtSessionOptions& options, Path path) {
  register_library(options, path);
}

void RegisterCustomOpsUsingFunction(OrtSessionOptions& options, Text name) {
  const AnyFunction function = find_function(nullptr, std::string(name).c_str());
  if (function == nullptr) invalid("no loaded library exports \"", name, "\"");
  call_to_register(function, options, name);
}

}  // namespace ferrule::ort
