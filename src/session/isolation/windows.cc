// Files, memory, bells and workers on Windows.
#if defined(_WIN32)

#include <windows.h>
// It needs the one above.
#include <tlhelp32.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/files.h"
#include "session/isolation/system.h"

namespace ferrule::isolation {
namespace {

using os::adopt;
using os::fail_to;
using os::raw;

std::shared_ptr<std::byte> map_view(const Handle& section, DWORD access, std::size_t bytes) {
  void* const start = MapViewOfFile(raw(section), access, 0, 0, bytes);
  if (start == nullptr) fail_to("map the memory that a worker shares");
  return {static_cast<std::byte*>(start), [](std::byte* view) { UnmapViewOfFile(view); }};
}

/// What the control pipe carries: handles that are the worker's own, or null. The first parcel has
/// the model, and each later one a link's memory, the worker's bell and the parent's.
using Parcel = std::array<HANDLE, 4>;

/// False, with nothing given, if the worker has ended or the pipe is full.
bool send(const Handle& process, const Handle& control, std::initializer_list<HANDLE> handles) {
  Parcel parcel{};
  bool sent = true;
  auto next = parcel.begin();
  for (const HANDLE handle : handles) {
    sent = sent && DuplicateHandle(GetCurrentProcess(), handle, raw(process), &*next++, 0, FALSE,
                                   DUPLICATE_SAME_ACCESS) != 0;
  }
  DWORD written = 0;
  sent = sent && WriteFile(raw(control), parcel.data(), sizeof parcel, &written, nullptr) != 0 &&
         written == sizeof parcel;
  for (const HANDLE given : parcel) {
    if (sent || given == nullptr) continue;
    DuplicateHandle(raw(process), given, nullptr, nullptr, 0, FALSE, DUPLICATE_CLOSE_SOURCE);
  }
  return sent;
}

/// Ends the process if the parent has gone. ExitProcess would run the drivers' code.
Parcel receive(const Handle& control) {
  Parcel parcel{};
  DWORD count = 0;
  if (ReadFile(raw(control), parcel.data(), sizeof parcel, &count, nullptr) == 0 ||
      count != sizeof parcel) {
    TerminateProcess(GetCurrentProcess(), 0);
  }
  return parcel;
}

/// Its writing end, which never waits, and its reading end.
std::pair<Handle, Handle> control_pipe() {
  constexpr std::string_view kAction = "make a pipe to a worker";
  HANDLE reading = nullptr;
  HANDLE writing = nullptr;
  if (CreatePipe(&reading, &writing, nullptr, 1024 * sizeof(Parcel)) == 0) fail_to(kAction);
  std::pair ends(adopt(writing, kAction), adopt(reading, kAction));
  DWORD mode = PIPE_NOWAIT;
  if (SetNamedPipeHandleState(writing, &mode, nullptr, nullptr) == 0) fail_to(kAction);
  return ends;
}

}  // namespace

Handle hold_file(const std::filesystem::path& path) {
  const std::string action = format("open \"{}\"", display(path));
  return adopt(CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                           OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr),
               action);
}

Handle make_scratch_file() {
  constexpr std::string_view kAction = "make a temporary file to share with a worker";
  std::array<wchar_t, MAX_PATH + 1> folder{};
  std::array<wchar_t, MAX_PATH> name{};
  if (GetTempPathW(static_cast<DWORD>(folder.size()), folder.data()) == 0 ||
      GetTempFileNameW(folder.data(), L"fer", 0, name.data()) == 0) {
    fail_to(kAction);
  }
  return adopt(CreateFileW(name.data(), GENERIC_READ | GENERIC_WRITE,
                           FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, CREATE_ALWAYS,
                           FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr),
               kAction);
}

void append(const Handle& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = static_cast<DWORD>(std::min<std::size_t>(bytes.size(), 1 << 24));
    DWORD written = 0;
    if (WriteFile(raw(file), bytes.data(), count, &written, nullptr) == 0) {
      fail_to("copy the model for a worker");
    }
    bytes = bytes.subspan(written);
  }
}

std::filesystem::path own_module() {
  HMODULE module = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<const wchar_t*>(&map_view), &module);
  std::wstring name(32'768, L'\0');
  name.resize(GetModuleFileNameW(module, name.data(), static_cast<DWORD>(name.size())));
  return name;
}

int current_core() {
  PROCESSOR_NUMBER core{};
  GetCurrentProcessorNumberEx(&core);
  return (core.Group << 8) | core.Number;
}

void Link::ring() const noexcept { SetEvent(raw(other_bell)); }

bool Link::listen(std::chrono::milliseconds longest) const {
  return WaitForSingleObject(raw(own_bell), static_cast<DWORD>(longest.count())) != WAIT_FAILED;
}

Child::Child(const Command& command, const std::string& release, const Handle* model)
    : Child(command, release, model, control_pipe()) {}

Child::Child(const Command& command, const std::string& release, const Handle* model,
             std::pair<Handle, Handle> ends)
    : ChildProcess(command, {release, format("{}", GetCurrentProcessId())}, {&ends.second}),
      control_(std::move(ends.first)) {
  if (!(model != nullptr ? send(handle(), control_, {raw(*model)}) : send(handle(), control_, {})))
    kill();
}

// By thread, since Wine gives no other process's total.
Child::Activity Child::activity() const {
  using Ticks = std::chrono::duration<std::int64_t, std::ratio<1, 10'000'000>>;
  Activity activity;
  const Handle all(reinterpret_cast<std::intptr_t>(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0)));
  THREADENTRY32 entry{};
  entry.dwSize = sizeof entry;
  for (BOOL found = Thread32First(raw(all), &entry); found != 0;
       found = Thread32Next(raw(all), &entry)) {
    if (entry.th32OwnerProcessID != id()) continue;
    const HANDLE thread = OpenThread(THREAD_QUERY_INFORMATION, FALSE, entry.th32ThreadID);
    if (thread == nullptr) continue;
    FILETIME ignored{};
    FILETIME kernel{};
    FILETIME user{};
    GetThreadTimes(thread, &ignored, &ignored, &kernel, &user);
    CloseHandle(thread);
    for (const FILETIME time : {kernel, user}) {
      activity.processor_time +=
          Ticks((std::int64_t{time.dwHighDateTime} << 32) | time.dwLowDateTime);
    }
  }
  return activity;
}

std::optional<Link> Child::connect(std::size_t bytes) {
  constexpr std::string_view kAction = "make memory to share with a worker";
  const Handle memory = adopt(CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0,
                                                 static_cast<DWORD>(bytes), nullptr),
                              kAction);
  const auto bell = [&] { return adopt(CreateEventW(nullptr, FALSE, FALSE, nullptr), kAction); };
  Link link{map_view(memory, FILE_MAP_WRITE, bytes), bell(), bell()};
  if (!send(handle(), control_, {raw(memory), raw(link.other_bell), raw(link.own_bell)})) {
    return std::nullopt;
  }
  return link;
}

Parent::Parent(std::int64_t id)
    : id_(id), control_(adopt(GetStdHandle(STD_INPUT_HANDLE), "take the parent's pipe")) {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  if (const HANDLE model = receive(control_)[0]) model_ = adopt(model, "take the model");
}

Link Parent::accept(std::size_t bytes) {
  constexpr std::string_view kAction = "take a link from the parent";
  const Parcel parcel = receive(control_);
  return {map_view(adopt(parcel[0], kAction), FILE_MAP_WRITE, bytes), adopt(parcel[1], kAction),
          adopt(parcel[2], kAction)};
}

Parent::Mapped Parent::map_model() const {
  constexpr std::string_view kAction = "map the model";
  LARGE_INTEGER length{};
  if (GetFileSizeEx(raw(model_), &length) == 0) fail_to(kAction);
  const auto size = static_cast<std::size_t>(length.QuadPart);
  if (size == 0) return {};
  const std::shared_ptr<std::byte> view = map_view(
      adopt(CreateFileMappingW(raw(model_), nullptr, PAGE_READONLY, 0, 0, nullptr), kAction),
      FILE_MAP_READ, size);
  return {{view.get(), size}, view};
}

}  // namespace ferrule::isolation

#endif
