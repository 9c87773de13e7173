// Makes each allocation of a load and of a run fail in turn. It is a program of its own, since it
// replaces operator new.
#include <atomic>
#include <cstdlib>
#include <new>
#include <optional>

#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace {

constexpr std::int64_t kNever = INT64_MAX;

std::atomic<std::int64_t> allocations = 0;
std::atomic<std::int64_t> first_to_fail = kNever;
std::atomic<std::int64_t> last_to_fail = kNever;
std::atomic<std::int64_t> live_blocks = 0;

void* try_allocate(std::size_t bytes, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  const std::int64_t number = allocations++;
  if (first_to_fail <= number && number <= last_to_fail) return nullptr;
#if defined(_WIN32)
  void* block = _aligned_malloc(bytes, static_cast<std::size_t>(alignment));
#else
  void* block = nullptr;
  if (posix_memalign(&block, static_cast<std::size_t>(alignment), bytes) != 0) return nullptr;
#endif
  if (block != nullptr) ++live_blocks;
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

[[gnu::noinline]] void release(void* block) noexcept {
  if (block != nullptr) --live_blocks;
#if defined(_WIN32)
  _aligned_free(block);
#else
  std::free(block);
#endif
}

}  // namespace

// The library uses no array forms.
void* operator new(std::size_t bytes) { return or_throw(try_allocate(bytes)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(try_allocate(bytes, alignment));
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return try_allocate(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return try_allocate(bytes, alignment);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t) noexcept { release(block); }
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { release(block); }

namespace ferrule::testing {
namespace {

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Writes a model that has external data, folds, fuses, packs, computes a shape, loops and has
/// several segments.
std::filesystem::path write_model(const TemporaryFolder& folder) {
  ModelBuilder model;
  folder.write("data/w", as_text(noise({4, 4}, 2).bytes()));
  const Proto location = Proto().add(1, "location").add(2, "data/w");
  model.graph.add(5, tensor_header("w", DataType::Float32, {4, 4}).add(13, location).add(14, 1));
  const std::string x = model.input("x", DataType::Float32, {"batch", 3, 4, 4});
  const std::string weights = model.node("Neg", {model.constant(noise({3, 3, 3, 3}, 1))});
  std::string y = model.node("Relu", {model.node("Conv", {x, weights}, {{"pads", Shape(4, 1)}})});
  y = model.node("MatMul", {y, "w"});
  y = model.node("Reshape", {model.node("Softmax", {y}), model.node("Shape", {x})});
  model.output(model.node("Concat", {x, y}, {{"axis", 1}}));
  model.output(model.node("NonZero", {x}), DataType::Int64);
  ModelBuilder body = model.body();
  body.input("index", DataType::Int64, {});
  body.output(body.input("goes_on", DataType::Bool, {}), DataType::Bool);
  body.output(body.node("Neg", {x}));
  model.output(model.node("Loop", {model.integers({2})}, {{"body", body.graph}}));
  folder.write("model.onnx", as_text(model.bytes()));
  return folder.path / "model.onnx";
}

enum class Shortage : std::uint8_t { OneAllocation, AllFromThenOn };

struct Attempt {
  bool was_short;  ///< Whether the action got as far as the failing allocation.
  bool succeeded;
};

/// Calls `action` with its `n`-th allocation failing. It may succeed, or report the shortage.
template <class Action>
Attempt attempt(std::int64_t n, Shortage shortage, const Action& action) {
  const std::int64_t first = allocations + n;
  last_to_fail = shortage == Shortage::OneAllocation ? first : kNever;
  first_to_fail = first;
  std::exception_ptr thrown;
  try {
    action();
  } catch (...) {
    thrown = std::current_exception();
  }
  first_to_fail = kNever;
  const Attempt result{allocations > first, !thrown};
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
  } catch (const std::bad_alloc&) {
    EXPECT_EQ(shortage, Shortage::AllFromThenOn) << "there was memory for an Error, after " << n;
  }
  return result;
}

/// Calls `trial(n, shortage)` for every n that it reaches, and expects that it frees all it takes.
void for_every_allocation(const std::function<Attempt(std::int64_t, Shortage)>& trial) {
  for (const Shortage shortage : {Shortage::OneAllocation, Shortage::AllFromThenOn}) {
    int errors = 0;
    for (std::int64_t n = 0;; ++n) {
      const std::int64_t before = live_blocks;
      const auto [was_short, succeeded] = trial(n, shortage);
      const std::int64_t leaked = live_blocks - before;
      ASSERT_FALSE(::testing::Test::HasFailure()) << "at allocation " << n;
      ASSERT_EQ(leaked, 0) << "at allocation " << n;
      errors += succeeded ? 0 : 1;
      if (!was_short) break;
    }
    EXPECT_GT(errors, 50);
  }
}

class FailedAllocation : public OnDevice {
 protected:
  Session load() const { return Session(model_, {.device = device()}); }

 private:
#if defined(_WIN32)
  const Device kept_ = device();  // Wine would take minutes to start its threads for every trial.
#endif
  const TemporaryFolder folder_;
  const std::filesystem::path model_ = write_model(folder_);
};
FERRULE_ON_EVERY_DEVICE(FailedAllocation);

TEST_P(FailedAllocation, InALoadGivesAnErrorOrASessionThatWorks) {
  const Feeds feeds = picture(1, 4, 4);
  const Results expected = load().run(feeds);
  for_every_allocation([&](std::int64_t n, Shortage shortage) {
    std::optional<Session> session;
    const Attempt result = attempt(n, shortage, [&] { session = load(); });
    if (session) {
      // A constant that could not be folded is computed in the run, perhaps by another kernel.
      const Results results = session->run(feeds);
      for (std::size_t i = 0; i < results.size(); ++i)
        EXPECT_TRUE(is_close(results[i], expected[i]));
    }
    return result;
  });
}

TEST_P(FailedAllocation, InARunGivesAnErrorOrTheResultAndTheSessionStillWorks) {
  const Feeds feeds = picture(1, 4, 4, 2);
  const Results expected = load().run(feeds);
  for (const bool has_run : {false, true}) {
    for_every_allocation([&](std::int64_t n, Shortage shortage) {
      const Session session = load();
      if (has_run) session.run(picture(2, 4, 4));
      Results results;
      const Attempt result = attempt(n, shortage, [&] { results = session.run(feeds); });
      EXPECT_TRUE(!result.succeeded || same_results(results, expected));
      EXPECT_TRUE(same_results(session.run(feeds), expected));
      return result;
    });
  }
}

}  // namespace
}  // namespace ferrule::testing
