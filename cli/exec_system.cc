#include "exec_system.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace ferrule::cli {

std::filesystem::path own_file() { return std::filesystem::read_symlink("/proc/self/exe"); }

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), /*overwrite=*/1) != 0) {
    throw std::system_error(errno, std::generic_category(), name);
  }
}

std::error_code become(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  return {errno, std::generic_category()};
}

}  // namespace ferrule::cli
