#include "threads.h"

#include <future>
#include <vector>

namespace ferrule::cli {

void on_threads(int count, const std::function<void(int)>& work) {
  // If a thread cannot be made, `start` goes first, and its broken promise ends the others.
  std::vector<std::future<void>> ends;
  ends.reserve(count);
  std::promise<void> start;
  const std::shared_future<void> started = start.get_future();
  for (int index = 0; index < count; ++index) {
    ends.push_back(std::async(std::launch::async, [&work, started, index] {
      started.get();
      work(index);
    }));
  }
  start.set_value();
  for (std::future<void>& end : ends) end.get();
}

}  // namespace ferrule::cli
