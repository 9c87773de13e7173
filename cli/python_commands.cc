// Hands a command to the Python package. Most people have ONNX Runtime there, for `compare`, and
// the libraries that `serve` is built on are Python's.

#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "commands.h"
#include "exec_system.h"
#include "text.h"

namespace ferrule::cli {
namespace {

#if defined(_WIN32)
constexpr std::array kPythonNames = {"python"};  // There, python3 often opens the Store.
#else
constexpr std::array kPythonNames = {"python3", "python"};
#endif

/// Its first argument is a folder with the package, which takes the place of the current folder
/// in the search for modules. It is empty where the package must be installed. The second is the
/// command.
constexpr const char* kCommandScript = R"(
import importlib, sys
folder, name = sys.argv.pop(1), sys.argv.pop(1)
sys.path[:] = filter(None, [folder] + sys.path)
try:
    command = importlib.import_module('ferrule._%s.command' % name)
except ImportError as error:
    sys.exit(
        'ferrule: error: %s needs the ferrule package, which %s cannot import (%s). Run '
        '`pip install .` in the source folder of ferrule, or set FERRULE_PYTHON to another Python.'
        % (name, sys.executable, error))
sys.exit(command.main(sys.argv[1:]))
)";

/// `built` is the folder of a package that was built beside this program.
std::string python_for(const std::string& command, const std::filesystem::path& built) {
  std::string python = get_variable("FERRULE_PYTHON");
  if (python.empty()) std::getline(std::ifstream(built / "interpreter"), python);
  for (const char* name : kPythonNames) {
    if (python.empty()) python = find_program(name).string();
  }
  if (python.empty()) {
    fail(
        "{} needs Python 3.10 or later, with the ferrule package: install both, or set "
        "FERRULE_PYTHON to such a Python",
        command);
  }
  return python;
}

}  // namespace

int execute(const PythonArguments& arguments) {
  const std::filesystem::path built = own_file().parent_path() / "python";
  const std::string python = python_for(arguments.command, built);
  const std::string folder = std::filesystem::exists(built / "interpreter") ? built.string() : "";
  const std::error_code error =
      become({python, "-c", kCommandScript, folder, arguments.command}, arguments.words);
  fail("cannot run {}: {}. Set FERRULE_PYTHON to a Python that has the ferrule package", python,
       error.message());
}

}  // namespace ferrule::cli
