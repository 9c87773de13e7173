#if defined(_WIN32)

#include <windows.h>

#include <algorithm>
#include <array>
#include <cwchar>
#include <memory>
#include <span>

#include "base/child_process.h"
#include "base/errors.h"
#include "base/files.h"

namespace ferrule::os {
namespace {

/// As one word of a command line. Backslashes are doubled only before a quote.
std::wstring in_quotes(const std::wstring& word) {
  std::wstring text = L"\"";
  std::size_t backslashes = 0;
  for (const wchar_t letter : word) {
    if (letter == L'"') text.append(backslashes + 1, L'\\');
    backslashes = letter == L'\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, L'\\') + L'"';
}

/// What is in it ends when it is closed, and shows no dialog when it crashes.
Handle make_job() {
  constexpr std::string_view kAction = "make a job for a program";
  Handle job = adopt(CreateJobObjectW(nullptr, nullptr), kAction);
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  if (SetInformationJobObject(raw(job), JobObjectExtendedLimitInformation, &limits,
                              sizeof limits) == 0) {
    fail_to(kAction);
  }
  return job;
}

/// In the job from its first instruction, with no console, whose Ctrl-C would reach it, and with no
/// handle but `streams`.
PROCESS_INFORMATION spawn(const Command& command, const std::vector<std::string>& arguments,
                          std::initializer_list<const Handle*> streams, HANDLE job) {
  const std::string action = format("start \"{}\"", display(command.program));
  std::wstring line = in_quotes(command.program.native());
  for (const std::string& argument : arguments) {
    line +=
        L' ' + in_quotes(std::filesystem::path(std::u8string(argument.begin(), argument.end())));
  }
  std::wstring variables;
  for (const std::wstring& variable : command.environment) variables += variable + L'\0';
  variables += L'\0';

  constexpr DWORD_PTR kJobList = 0x2000D;  // PROC_THREAD_ATTRIBUTE_JOB_LIST, which MinGW lacks.
  SIZE_T bytes = 0;
  InitializeProcThreadAttributeList(nullptr, 2, 0, &bytes);
  std::vector<std::byte> storage(bytes);
  const auto attributes = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data());
  if (InitializeProcThreadAttributeList(attributes, 2, 0, &bytes) == 0) fail_to(action);
  const auto set = [&](DWORD_PTR attribute, std::span<HANDLE> handles) {
    return UpdateProcThreadAttribute(attributes, 0, attribute, handles.data(), handles.size_bytes(),
                                     nullptr, nullptr) != 0;
  };

  STARTUPINFOEXW startup{};
  startup.StartupInfo.cb = sizeof startup;
  startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK;
  const std::array slots = {&startup.StartupInfo.hStdInput, &startup.StartupInfo.hStdOutput,
                            &startup.StartupInfo.hStdError};
  std::vector<HANDLE> given;
  for (auto slot = slots.begin(); const Handle* stream : streams) {
    if (stream != nullptr) **slot = given.emplace_back(raw(*stream));
    ++slot;
  }
  const auto let_inherit = [](HANDLE handle) {
    return SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) != 0;
  };
  startup.lpAttributeList = attributes;
  PROCESS_INFORMATION made{};
  const bool started =
      set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, given) && set(kJobList, {&job, 1}) &&
      std::ranges::all_of(given, let_inherit) &&
      CreateProcessW(command.program.c_str(), line.data(), nullptr, nullptr, TRUE,
                     DETACHED_PROCESS | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT,
                     variables.data(), nullptr, &startup.StartupInfo, &made) != 0;
  const DWORD error = GetLastError();
  DeleteProcThreadAttributeList(attributes);
  if (!started) fail_to(action, error);
  return made;
}

}  // namespace

Environment own_environment() {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(
      GetEnvironmentStringsW(), &FreeEnvironmentStringsW);
  if (block == nullptr) fail_to("read the environment");
  Environment variables;
  for (const wchar_t* each = block.get(); *each != L'\0'; each += std::wcslen(each) + 1) {
    variables.emplace_back(each);
  }
  return variables;
}

ChildProcess::ChildProcess(const Command& command, const std::vector<std::string>& arguments,
                           std::initializer_list<const Handle*> streams)
    : parent_id_(GetCurrentProcessId()), job_(make_job()) {
  const PROCESS_INFORMATION made = spawn(command, arguments, streams, raw(job_));
  CloseHandle(made.hThread);
  id_ = made.dwProcessId;
  process_ = Handle(reinterpret_cast<std::intptr_t>(made.hProcess));
}

const ChildProcess::Status& ChildProcess::status() {
  if (status_.has_ended || WaitForSingleObject(raw(process_), 0) == WAIT_TIMEOUT) return status_;
  DWORD code = 0;
  GetExitCodeProcess(raw(process_), &code);
  constexpr DWORD kFirstException = 0x80000000;
  return status_ = {.has_ended = true,
                    .exit_code = code,
                    .how = code >= kFirstException ? format("exited with code 0x{:X}", code)
                                                   : format("exited with code {}", code)};
}

void ChildProcess::wait_for_end(std::chrono::milliseconds longest) const {
  WaitForSingleObject(raw(process_), static_cast<DWORD>(longest.count()));
}

void ChildProcess::kill() {
  TerminateJobObject(raw(job_), 1);  // A program on the PATH may only start the real one.
  wait_for_end(std::chrono::seconds(10));
}

}  // namespace ferrule::os

#endif
