// Runs a command so that whatever it asks of ONNX Runtime goes to the drop-in folder.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "commands.h"
#include "exec_system.h"
#include "text.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

// The statuses that a shell gives.
constexpr int kCannotRun = 126;
constexpr int kNoSuchCommand = 127;

/// Beside this program where it is built, and in the prefix's `lib` where it is installed.
fs::path drop_in_folder() {
  const fs::path here = own_file().parent_path();
  const fs::path built = here / "drop_in";
  const fs::path installed = here.parent_path() / "lib" / "ferrule";
  if (fs::is_directory(built)) return built;
  if (fs::is_directory(installed)) return installed;
  fail("cannot find the stand-ins for ONNX Runtime: expected the folder {} or {}",
       installed.string(), built.string());
}

/// Without one of its parts, the command would quietly run on the real ONNX Runtime.
std::string required_part(const fs::path& path) {
  if (!fs::exists(path)) fail("{} is missing: build or install ferrule again", path.string());
  return path.string();
}

/// Makes `entry` the first in a variable's list, and keeps what was there.
void put_first(const char* variable, const std::string& entry) {
  if (entry.find(kListSeparator) != std::string::npos) {
    fail("{} cannot list {}, since it has a '{}': install ferrule elsewhere", variable, entry,
         kListSeparator);
  }
  const char* found = std::getenv(variable);
  const std::string old = found != nullptr ? found : "";
  if (std::string_view(old).substr(0, old.find(kListSeparator)) == entry) return;
  // An empty entry would mean the current folder.
  set_variable(variable, old.empty() ? entry : entry + kListSeparator + old);
}

#if defined(_WIN32)
/// Nothing comes before a program's own folder.
void warn_of_a_bundled_library(const fs::path& program, const fs::path& ours) {
  const fs::path bundled = program.parent_path() / kDropInLibrary;
  if (program.empty() || !fs::exists(bundled) || fs::file_size(bundled) == fs::file_size(ours)) {
    return;
  }
  report("warning", formatted("Windows prefers {} to ferrule's library: move it away, or copy {} "
                              "over it",
                              bundled.string(), ours.string()));
}
#endif

}  // namespace

int execute(const ExecArguments& arguments) {
  const fs::path folder = drop_in_folder();
  set_variable("ORT_DYLIB_PATH", required_part(folder / kDropInLibrary));
  put_first(kLibraryPathVariable, folder.string());
  required_part(folder / "python" / "onnxruntime.py");
  put_first("PYTHONPATH", (folder / "python").string());
#if defined(_WIN32)
  prefer_libraries_in(folder);
  warn_of_a_bundled_library(find_program(arguments.command.front()), folder / kDropInLibrary);
#elif defined(__GLIBC__)
  put_first("LD_AUDIT", required_part(folder / "libferrule_redirect.so"));
  // Under an auditor, glibc has only this much room for the thread-local data of a program's own
  // libraries. rustc needs more than the default.
  put_first("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=65536");
#endif

  const std::error_code error = become(arguments.command);
  report("error", formatted("cannot run \"{}\": {}", arguments.command.front(), error.message()));
  return error == std::errc::no_such_file_or_directory ? kNoSuchCommand : kCannotRun;
}

}  // namespace ferrule::cli
