// Runs a command so that whatever it asks of ONNX Runtime goes to the drop-in folder.

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>

#if defined(__GLIBC__)
#include <sys/auxv.h>
#endif

#include "commands.h"
#include "exec_misses.h"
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
  const fs::path installed = (here / FERRULE_DROP_IN_FOLDER).lexically_normal();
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
  const std::string old = get_variable(variable);
  if (std::string_view(old).substr(0, old.find(kListSeparator)) == entry) return;
  // An empty entry would mean the current folder.
  set_variable(variable, old.empty() ? entry : entry + kListSeparator + old);
}

/// Rust's `ort` crate downloads ONNX Runtime and links it, unless these name another to link.
void link_cargo_builds_to(const fs::path& folder) {
  set_variable("ORT_LIB_LOCATION", folder.string());
  set_variable("ORT_PREFER_DYNAMIC_LINK", "1");  // For ort 2.
  set_variable("ORT_STRATEGY", "system");        // For ort 1.
  // ort 2 takes this folder first. To other programs the same variable names a file.
  std::error_code unreadable;
  if (fs::is_directory(get_variable("ORT_LIB_PATH"), unreadable)) {
    set_variable("ORT_LIB_PATH", folder.string());
  }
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

/// A preferred folder takes the place of the current one in the search for DLLs. So if the current
/// one has any, it goes to the end of PATH.
void keep_the_current_folders_libraries() {
  const fs::path current = fs::current_path();
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(current, unreadable)) {
    const fs::path extension = entry.path().extension();
    if (extension != ".dll" && extension != ".DLL") continue;
    set_variable("PATH", get_variable("PATH") + kListSeparator + current.string());
    return;
  }
}

#elif defined(__GLIBC__)

/// LD_PRELOAD cannot list a path with a space. Such a folder gets a link among the user's caches.
fs::path without_spaces(const fs::path& folder) {
  constexpr auto kNone = std::string::npos;
  if (folder.native().find(' ') == kNone) return folder;
  const std::string name = formatted("exec-{:x}", std::hash<std::string>()(folder.native()));
  for (const fs::path& caches :
       {fs::path(get_variable("XDG_CACHE_HOME")), fs::path(get_variable("HOME")) / ".cache",
        fs::path(get_variable("XDG_RUNTIME_DIR"))}) {
    if (!caches.is_absolute() || caches.native().find_first_of(" :") != kNone) continue;
    fs::path link = caches / "ferrule" / name;
    std::error_code ignored;  // The link may be there already.
    fs::create_directories(link.parent_path(), ignored);
    fs::create_directory_symlink(folder, link, ignored);
    if (fs::equivalent(link, folder, ignored)) return link;
  }
  fail(
      "LD_PRELOAD cannot list {}, since it has a space: set XDG_CACHE_HOME to a writable folder "
      "without one, for a link",
      folder.string());
}

/// The entry for LD_PRELOAD, written so that no loader and no sanitizer complains of it.
std::string preload_entry(const fs::path& folder) {
  // AddressSanitizer stops a program unless the first library's path has "libasan.so" in it, for
  // fear of losing its malloc. Ours has no malloc. The file itself must not have such a path, or a
  // statically linked AddressSanitizer takes it for a second one.
  const fs::path detour = "before-libasan.so";
  const std::string library = "libferrule_preload.so";
  required_part(folder / detour);
  required_part(folder / library);
  const std::string entry = (without_spaces(folder) / detour / ".." / library).string();

  // Through $PLATFORM a 32-bit program gets an empty library of its own kind. musl does not expand
  // it, and says nothing of a missing file.
  const auto* platform = reinterpret_cast<const char*>(getauxval(AT_PLATFORM));
  const bool known = platform != nullptr && fs::exists(folder / (library + "." + platform));
  return known ? entry + ".${PLATFORM}" : entry;
}

#endif

}  // namespace

int execute(const DropInArguments& /*arguments*/) {
  print(drop_in_folder().string());
  return 0;
}

int execute(const ExecArguments& arguments) {
  const fs::path folder = drop_in_folder();
  set_variable("ORT_DYLIB_PATH", required_part(folder / kDropInLibrary));
  put_first(kLibraryPathVariable, folder.string());
  link_cargo_builds_to(required_part(folder / "link"));
  for (const char* module :
       {"onnxruntime/__init__.py", "tensorrt.py", "sitecustomize.py", "_stand_in_finder.py"}) {
    required_part(folder / "python" / module);
  }
  put_first("PYTHONPATH", (folder / "python").string());
#if defined(_WIN32)
  prefer_libraries_in(folder);
  keep_the_current_folders_libraries();
  warn_of_a_bundled_library(find_program(arguments.command.front()), folder / kDropInLibrary);
#elif defined(__GLIBC__)
  put_first("LD_PRELOAD", preload_entry(folder));
#endif
  if (const std::string miss = foreseen_miss(arguments.command); !miss.empty()) {
    report("warning", miss);
  }

  const std::error_code error = become(arguments.command);
  report("error", formatted("cannot run \"{}\": {}", arguments.command.front(), error.message()));
  return error == std::errc::no_such_file_or_directory ? kNoSuchCommand : kCannotRun;
}

}  // namespace ferrule::cli
