#include "session/support/process.h"

#include <chrono>
#include <fstream>
#include <random>
#include <string>
#include <thread>

namespace ferrule::testing {

void Latch::count_down() {
  const std::scoped_lock lock(mutex_);
  if (count_ > 0 && --count_ == 0) opened_.notify_all();
}

void Latch::wait() {
  std::unique_lock lock(mutex_);
  opened_.wait(lock, [&] { return count_ == 0; });
}

void on_threads(int count, const std::function<void(int)>& work) {
  Latch ready(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      ready.count_down();
      ready.wait();
      work(index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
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

bool has_workers(std::size_t count) {
  return eventually([&] { return workers().size() == count; });
}

}  // namespace ferrule::testing
