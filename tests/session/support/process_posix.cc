#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "session/support/process.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): GCC has no header for it.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace ferrule::testing {
namespace {

std::string first_line(const std::filesystem::path& path) {
  std::array<char, 128> line{};
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    if (std::fgets(line.data(), line.size(), file) == nullptr) line[0] = '\0';
    std::fclose(file);
  }
  return line.data();
}

}  // namespace

void on_stack_of(std::size_t bytes, std::function<void()> work) {
  const auto call = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_t thread;
  if (pthread_attr_setstacksize(&attributes, bytes) != 0 ||
      pthread_create(&thread, &attributes, call, &work) != 0) {
    throw std::runtime_error("cannot start a thread");
  }
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

void set_variable(const char* name, const char* value) {
  value != nullptr ? setenv(name, value, 1) : unsetenv(name);
}

Outcome run_program(const std::vector<std::string>& words) {
  std::string command = "exec";
  for (const std::string& word : words) {
    command += " '";
    for (const char c : word) command += c == '\'' ? R"('\'')" : std::string(1, c);
    command += "'";
  }
  std::FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot start " + command);
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), output};
}

std::vector<std::filesystem::path> workers() {
  std::vector<std::filesystem::path> found;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (first_line(thread.path() / "comm") == "ferrule\n") found.push_back(thread.path());
  }
  return found;
}

std::int64_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

std::int64_t resident_bytes() {
  const std::string pages = first_line("/proc/self/statm");
  return std::stoll(pages.substr(pages.find(' '))) * sysconf(_SC_PAGESIZE);
}

std::int64_t held_bytes() {
  if (__sanitizer_get_current_allocated_bytes == nullptr) return resident_bytes();
  return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
}

}  // namespace ferrule::testing
