#include "session/support/process.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <latch>
#include <random>
#include <string>
#include <thread>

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

void on_threads(int count, const std::function<void(int)>& work) {
  std::latch ready(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      ready.arrive_and_wait();
      work(index);
    });
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

TemporaryFolder::TemporaryFolder()
    : path(std::filesystem::temp_directory_path() /
           ("ferrule-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directories(path);
}

void TemporaryFolder::write(const std::filesystem::path& name, std::string_view contents) const {
  std::filesystem::create_directories((path / name).parent_path());
  std::ofstream(path / name, std::ios::binary) << contents;
}

std::vector<std::filesystem::path> workers() {
  std::vector<std::filesystem::path> found;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (first_line(thread.path() / "comm") == "ferrule\n") found.push_back(thread.path());
  }
  return found;
}

bool has_workers(std::size_t count) {
  return eventually([&] { return workers().size() == count; });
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
