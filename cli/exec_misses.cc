#include "exec_misses.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <span>
#include <sstream>
#include <string_view>

#include "exec_system.h"
#include "text.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

using CommandWords = std::span<const std::string>;

/// How many interpreters and `env`s are followed. A script may name itself.
constexpr int kMostLaunchers = 8;

/// True for "python", "python3.13t", "pythonw.exe" and the like.
bool is_python(const std::string& program) {
  std::string name = fs::path(program).filename().string();
  if (name.ends_with(".exe")) name.resize(name.size() - 4);
  name.resize(name.find_last_not_of("0123456789.dtw") + 1);
  return name == "python" || name == "pypy" || name == "py";
}

/// 'I' or 'E', if the interpreter's own options have one. Otherwise 0.
char isolating_option(CommandWords arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word.size() < 2 || word[0] != '-' || word == "--") break;
    if (word[1] == '-') {
      if (word == "--check-hash-based-pycs") ++i;
      continue;
    }
    const std::size_t at = word.find_first_of("IEcmWX");
    if (at == std::string::npos) continue;
    if (word[at] == 'I' || word[at] == 'E') return word[at];
    if (word[at] == 'c' || word[at] == 'm') break;
    if (at + 1 == word.size()) ++i;  // The value of -W or -X is the next word.
  }
  return 0;
}

/// The arguments of `env`.
struct EnvCall {
  bool clears = false;
  std::vector<std::string> changed;  // The variables that it sets or unsets.
  CommandWords command;

  explicit EnvCall(CommandWords arguments) : command(arguments) {
    for (; !command.empty(); command = command.subspan(1)) {
      const std::string& word = command.front();
      if (word == "-" || word == "-i" || word == "--ignore-environment") {
        clears = true;
      } else if ((word == "-u" || word == "--unset") && command.size() > 1) {
        command = command.subspan(1);
        changed.push_back(command.front());
      } else if ((word == "-C" || word == "--chdir") && command.size() > 1) {
        command = command.subspan(1);
      } else if (word.starts_with("--unset=") || word.starts_with("-u")) {
        changed.push_back(word.substr(word[1] == 'u' ? 2 : word.find('=') + 1));
      } else if (!word.starts_with('-')) {
        if (word.find('=') == std::string::npos) break;
        changed.push_back(word.substr(0, word.find('=')));
      }
    }
  }

  /// What the command loses of exec's settings. Empty if nothing that it needs.
  std::string loss() const {
    if (command.empty()) return "";
    if (clears) return "the environment";
    for (const std::string& name : changed) {
      if (name == (is_python(command.front()) ? "PYTHONPATH" : "LD_PRELOAD")) return name;
    }
    return "";
  }
};

std::string start_of_file(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string start(4096, '\0');
  stream.read(start.data(), std::ssize(start));
  start.resize(static_cast<std::size_t>(stream.gcount()));
  return start;
}

bool file_contains(const fs::path& file, const std::string& text) {
  constexpr std::streamsize kBlock = 1 << 16;
  const std::boyer_moore_horspool_searcher searcher(text.begin(), text.end());
  std::ifstream stream(file, std::ios::binary);
  // Each block follows the end of the one before, since the text may lie across the two.
  std::string window(text.size() + kBlock, '\0');
  while (stream.read(window.data() + text.size(), kBlock).gcount() > 0) {
    const auto end = window.begin() + std::ssize(text) + stream.gcount();
    if (std::search(window.begin(), end, searcher) != end) return true;
    std::copy(end - std::ssize(text), end, window.begin());
  }
  return false;
}

/// What keeps the loader from giving ferrule's library to a program whose file begins with `start`.
std::string_view loader_obstacle(const fs::path& file, [[maybe_unused]] std::string_view start) {
  if (changes_user(file)) return "runs as another user or group";
#if defined(__GLIBC__)
  if (sizeof(void*) == 8 && start.starts_with("\177ELF\1")) return "is a 32-bit program";
  if (start.find("/ld-musl-") != std::string_view::npos) return "is built for musl";
#endif
  return "";
}

std::string miss_in_binary(const std::string& name, const fs::path& file, std::string_view start) {
  // ONNX Runtime's messages name this file. It is put together here, or ferrule would hold it too.
  const fs::path source = fs::path("onnxruntime") / "core" / "session" / "inference_session.cc";
  if (file_contains(file, source.string())) {
    return formatted(
        "{} has ONNX Runtime linked in statically, which ferrule cannot replace: link it to the "
        "shared library (for Rust's ort, build it under `ferrule exec` too)",
        name);
  }
  const std::string_view obstacle = loader_obstacle(file, start);
  if (obstacle.empty() || !file_contains(file, "OrtGetApiBase")) return "";
  return formatted("{} {}, so ferrule cannot replace its ONNX Runtime", name, obstacle);
}

std::string miss_in_command(CommandWords command, int launchers) {
  if (command.empty() || launchers > kMostLaunchers) return "";
  const std::string& program = command.front();
  const CommandWords arguments = command.subspan(1);
  const fs::path name = fs::path(program).filename();

  if (is_python(program)) {
    const char option = isolating_option(arguments);
    if (option == 0) return "";
    return formatted(
        "{} -{} ignores PYTHONPATH, so `import onnxruntime` will not give ferrule: drop the "
        "option, or call ferrule.install_as_onnxruntime()",
        name.string(), option);
  }
  if (name == "sudo" || name == "doas") {
    return formatted(
        "{0} resets the environment, so its command will not get ferrule: put `ferrule exec` "
        "after {0}",
        name.string());
  }
  if (name == "env") {
    const EnvCall env(arguments);
    if (env.loss().empty()) return miss_in_command(env.command, launchers + 1);
    return formatted("env resets {}, so {} may not get ferrule: put `ferrule exec` after env",
                     env.loss(), env.command.front());
  }

  const fs::path file = find_program(program);
  const std::string start = start_of_file(file);
  if (!start.starts_with("#!")) return miss_in_binary(program, file, start);
  std::istringstream line(start.substr(2, start.find('\n') - 2));
  const std::vector<std::string> interpreter(std::istream_iterator<std::string>(line), {});
  return miss_in_command(interpreter, launchers + 1);
}

}  // namespace

std::string foreseen_miss(const std::vector<std::string>& command) {
  return miss_in_command(command, 0);
}

}  // namespace ferrule::cli
