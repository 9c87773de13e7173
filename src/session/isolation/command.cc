#include "session/isolation/command.h"

#include <algorithm>
#include <string>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"
#include "base/system.h"

namespace ferrule::isolation {
namespace {

namespace fs = std::filesystem;

#if defined(_WIN32)
constexpr const char* kProgramName = "ferrule-worker.exe";
#else
constexpr const char* kProgramName = "ferrule-worker";
#endif

fs::path find_program() {
  std::error_code ignored;
  if (const std::string chosen = environment("FERRULE_WORKER"); !chosen.empty()) {
    const fs::path program = std::u8string(chosen.begin(), chosen.end());
    if (fs::is_regular_file(program, ignored)) return fs::absolute(program);
    fail(ErrorCode::NotFound, "FERRULE_WORKER: expected the path of {}, and \"{}\" is no file",
         kProgramName, chosen);
  }
  std::string places;
  // Never the current folder or PATH, where anybody might have put a file.
  if (const fs::path here = own_module().parent_path(); !here.empty()) {
    const fs::path from_bin = join(join(here.parent_path(), "lib"), "ferrule");
    for (const fs::path& folder : {here, join(here, "ferrule"), from_bin}) {
      fs::path program = join(folder, kProgramName);
      if (fs::is_regular_file(program, ignored)) return program;
      places += format("{} \"{}\"", places.empty() ? " in" : ",", display(folder));
    }
  }
  fail(ErrorCode::NotFound,
       "isolation needs the program {}, which was not found{}: copy it from lib/ferrule where "
       "ferrule is installed, or set FERRULE_WORKER to its path",
       kProgramName, places);
}

}  // namespace

bool isolates_all() {
  const std::string value = environment("FERRULE_ISOLATE");
  if (!value.empty() && value != "0" && value != "1") {
    invalid("FERRULE_ISOLATE: expected 0 or 1, got \"{}\"", value);
  }
  return value == "1";
}

Command worker_command() {
  Command command{find_program()};
  // A session that a custom kernel makes in the worker needs no worker of its own.
  std::erase_if(command.environment, [](const auto& variable) {
    return std::ranges::equal(variable, std::string_view("FERRULE_ISOLATE=1"));
  });
  return command;
}

}  // namespace ferrule::isolation
