#include <windows.h>
// The others need windows.h first.
#include <malloc.h>
#include <psapi.h>
#include <tlhelp32.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>

#include "session/support/process.h"

// Debian's MinGW does not declare it.
extern "C" WINBASEAPI HRESULT WINAPI GetThreadDescription(HANDLE thread, PWSTR* description);

extern "C" NTSYSAPI LONG NTAPI LdrLockLoaderLock(ULONG flags, ULONG* result, ULONG_PTR* cookie);
extern "C" NTSYSAPI void NTAPI RtlAcquirePebLock();
extern "C" IMAGE_DOS_HEADER __ImageBase;

namespace ferrule::testing {
namespace {

/// Windows takes these locks before it kills the other threads at exit. Wine 8 leaves out those of
/// the heaps, and then spins for ever in `free` if it has killed a thread that was waiting for one.
/// No lock of ferrule's is touched, so a hang on one of those still fails a test.
void lock_heaps_as_windows_does() {
  if (GetProcAddress(GetModuleHandleA("ntdll.dll"), "wine_get_version") == nullptr) return;
  ULONG_PTR cookie = 0;
  LdrLockLoaderLock(0, nullptr, &cookie);
  RtlAcquirePebLock();
  HeapLock(reinterpret_cast<HANDLE>(_get_heap_handle()));
  HeapLock(GetProcessHeap());
}

// Registered before any other exit handler of a program, it runs after them all. A plugin has none.
#pragma GCC diagnostic ignored "-Wprio-ctor-dtor"
[[gnu::constructor(100)]] void prepare_for_exit() {
  if (reinterpret_cast<HMODULE>(&__ImageBase) == GetModuleHandleA(nullptr)) {
    std::atexit(lock_heaps_as_windows_does);
  }
}

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

Handle checked(HANDLE handle, const std::string& what) {
  if (handle == nullptr || handle == INVALID_HANDLE_VALUE) {
    throw std::runtime_error("cannot " + what + ": error " + std::to_string(GetLastError()));
  }
  return {handle, CloseHandle};
}

std::wstring widen(std::string_view text) {
  return std::filesystem::path(std::u8string(text.begin(), text.end())).native();
}

/// As the C library reads it: backslashes are special only before a quote.
std::string as_one_word(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\"") == std::string::npos) return word;
  std::string text = "\"";
  std::size_t backslashes = 0;
  for (const char c : word) {
    if (c == '"') text.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    text += c;
  }
  return text.append(backslashes, '\\') + '"';
}

bool is_worker(DWORD id) {
  const Handle thread(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, FALSE, id), CloseHandle);
  PWSTR name = nullptr;
  if (!thread || FAILED(GetThreadDescription(thread.get(), &name))) return false;
  const bool named = std::wstring_view(name) == L"ferrule";
  LocalFree(name);
  return named;
}

}  // namespace

void on_stack_of(std::size_t bytes, std::function<void()> work) {
  const auto call = [](void* function) -> DWORD {
    (*static_cast<std::function<void()>*>(function))();
    return 0;
  };
  const Handle thread =
      checked(CreateThread(nullptr, bytes, call, &work, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr),
              "start a thread");
  WaitForSingleObject(thread.get(), INFINITE);
}

void set_variable(const char* name, const char* value) {
  _wputenv_s(widen(name).c_str(), widen(value != nullptr ? value : "").c_str());
}

Outcome run_program(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + as_one_word(word);

  const TemporaryFolder folder;
  const std::filesystem::path output = folder.path / "output";
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  const Handle file = checked(CreateFileW(output.c_str(), GENERIC_WRITE,
                                          FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                          &inherited, CREATE_NEW, 0, nullptr),
                              "make a file");
  STARTUPINFOW streams{.cb = sizeof streams,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdOutput = file.get(),
                       .hStdError = file.get()};
  PROCESS_INFORMATION child{};
  CreateProcessW(nullptr, widen(line).data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &streams,
                 &child);
  const Handle process = checked(child.hProcess, "start " + line);
  CloseHandle(child.hThread);

  constexpr DWORD kMillisecondsToHang = 200'000;
  if (WaitForSingleObject(process.get(), kMillisecondsToHang) != WAIT_OBJECT_0) {
    TerminateProcess(process.get(), 1);
    throw std::runtime_error(line + " hangs");
  }
  DWORD status = 0;
  GetExitCodeProcess(process.get(), &status);
  std::ifstream text(output);  // Not binary, so that lines end as they do elsewhere.
  return {static_cast<int>(status), {std::istreambuf_iterator<char>(text), {}}};
}

std::vector<std::filesystem::path> workers() {
  const Handle threads = checked(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0), "list threads");
  std::vector<std::filesystem::path> found;
  THREADENTRY32 thread{.dwSize = sizeof thread};
  for (BOOL more = Thread32First(threads.get(), &thread); more != 0;
       more = Thread32Next(threads.get(), &thread)) {
    if (thread.th32OwnerProcessID == GetCurrentProcessId() && is_worker(thread.th32ThreadID)) {
      found.emplace_back(std::to_string(thread.th32ThreadID));
    }
  }
  return found;
}

// Wine's GetProcessHandleCount always says 0. Handles are multiples of 4, and low ones are reused.
std::int64_t open_descriptors() {
  std::int64_t count = 0;
  for (std::uintptr_t handle = 4; handle < 4 * 2048; handle += 4) {
    DWORD flags = 0;
    if (GetHandleInformation(reinterpret_cast<HANDLE>(handle), &flags) != 0) ++count;
  }
  return count;
}

std::int64_t resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return static_cast<std::int64_t>(counters.WorkingSetSize);
}

std::int64_t held_bytes() {
  const auto heap = reinterpret_cast<HANDLE>(_get_heap_handle());
  std::int64_t bytes = 0;
  HeapLock(heap);
  for (PROCESS_HEAP_ENTRY block{}; HeapWalk(heap, &block) != 0;) {
    if ((block.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0) bytes += block.cbData;
  }
  HeapUnlock(heap);
  if (bytes == 0) throw std::runtime_error("cannot walk the heap");
  return bytes;
}

}  // namespace ferrule::testing
