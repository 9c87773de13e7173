#include "base/system.h"

#if defined(_WIN32)
#include <windows.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#else
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <thread>
#endif

#include "base/files.h"

namespace ferrule {

#if defined(_WIN32)

namespace {

/// What `-z nodelete` is on Linux: a session's threads may outlive FreeLibrary, so the DLL that
/// holds their code stays until the process ends.
bool pin_this_module() {
  HMODULE module = nullptr;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                            reinterpret_cast<LPCWSTR>(&pin_this_module), &module) != 0;
}

[[maybe_unused]] const bool kPinned = pin_this_module();

/// Null unless the library is loaded.
template <class Function>
Function* function_in(const wchar_t* library, const char* name) {
  const HMODULE module = GetModuleHandleW(library);
  const auto found = module != nullptr ? GetProcAddress(module, name) : nullptr;
  return reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(found));
}

/// No header declares these.
template <class Result>
auto ntdll_function(const char* name) {
  return function_in<Result NTAPI()>(L"ntdll.dll", name);
}

}  // namespace

// The C library has a copy of the environment, which misses what a host with another one has set.
std::string environment(const char* name) {
  std::array<wchar_t, 64> wide_name{};  // So that a variable that is not set takes no memory.
  std::copy_n(name, std::min(std::strlen(name), wide_name.size() - 1), wide_name.begin());
  std::wstring value;
  for (;;) {
    const auto room = static_cast<DWORD>(value.size() + 1);
    const DWORD length = GetEnvironmentVariableW(wide_name.data(), value.data(), room);
    value.resize(length);
    if (length < room) return display(value);
  }
}

std::int64_t process_id() { return GetCurrentProcessId(); }

bool is_detaching() {
  static const auto ask = ntdll_function<BOOLEAN>("RtlDllShutdownInProgress");
  return ask != nullptr && ask() != 0;
}

bool at_program_exit(void (*handler)()) {
  using Register = int(void (*)());
  for (Register* add : {function_in<Register>(L"ucrtbase.dll", "_crt_atexit"),
                        function_in<Register>(L"msvcrt.dll", "atexit")}) {
    if (add != nullptr) add(handler);
  }
  return std::atexit(handler) == 0;
}

bool holds_loader_lock() {
  // The lock is a field of the process's environment block.
  constexpr std::size_t kField = (sizeof(void*) == 8 ? 0x110 : 0xA0) / sizeof(void*);
  const auto fields = ntdll_function<CRITICAL_SECTION**>("RtlGetCurrentPeb");
  return fields != nullptr && HandleToULong(fields()[kField]->OwningThread) == GetCurrentThreadId();
}

void nap(std::chrono::nanoseconds duration) {
  constexpr DWORD kHighResolution = 2;
  LARGE_INTEGER due;
  due.QuadPart = -std::max<std::int64_t>(duration.count() / 100, 1);  // Negative means from now.
  HANDLE timer = CreateWaitableTimerExW(nullptr, nullptr, kHighResolution, TIMER_ALL_ACCESS);
  if (timer != nullptr && SetWaitableTimer(timer, &due, 0, nullptr, nullptr, FALSE) != 0) {
    WaitForSingleObject(timer, INFINITE);
  } else {
    Sleep(static_cast<DWORD>(std::chrono::ceil<std::chrono::milliseconds>(duration).count()));
  }
  if (timer != nullptr) CloseHandle(timer);
}

std::string last_system_error() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> text{};
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                 text.data(), static_cast<DWORD>(text.size()), nullptr);
  std::string message = display(text.data());
  message.erase(message.find_last_not_of(".\r\n ") + 1);
  return message.empty() ? "Windows error " + std::to_string(code) : message;
}

#else

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): ferrule never sets one.
  return value != nullptr ? value : "";
}

std::int64_t process_id() { return getpid(); }

bool is_detaching() { return false; }

bool holds_loader_lock() { return false; }

void nap(std::chrono::nanoseconds duration) { std::this_thread::sleep_for(duration); }

std::string last_system_error() { return std::generic_category().message(errno); }

#endif

}  // namespace ferrule
