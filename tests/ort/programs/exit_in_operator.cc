// exit_in_operator LIBRARY main|other exits on that thread, while others are in the library's
// operator and a global holds their session. If all goes well, its status is 42.
#include <atomic>
#include <cstdlib>
#include <optional>
#include <thread>

#include "ferrule/ferrule.h"
#include "support/model_builder.h"

// NOLINTBEGIN(concurrency-mt-unsafe): exiting while threads run is the point.

extern "C" FERRULE_API const char* __tsan_default_options() { return "atexit_sleep_ms=20"; }

namespace {

std::optional<ferrule::Session> busy, idle;
std::atomic<int> runs = 0;

}  // namespace

int main(int argc, char** argv) {
  using namespace ferrule;
  if (argc != 3) return 2;
  testing::ModelBuilder model;
  model.output(
      model.node("test.Scale", {model.input("x", DataType::Float32, {4})}, {{"factor", 2.F}}));
  const SessionOptions options{.operators = load_operator_library(argv[1])};
  busy.emplace(model.bytes(), options);
  idle.emplace(model.bytes(), options);
  for (int i = 0; i < 3; ++i) {
    std::thread([session = *busy] {
      for (;; ++runs) session.run({{"x", Tensor(DataType::Float32, {4})}});
    }).detach();
  }
  while (runs < 100) std::this_thread::yield();
  if (std::string_view(argv[2]) == "other") std::thread([] { std::exit(42); }).join();
  return 42;
}

// NOLINTEND(concurrency-mt-unsafe)
