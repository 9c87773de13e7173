// How runs go on a GPU: what crosses to it, how often the host waits, and what stops a run.
#include <chrono>
#include <optional>

#include "gpu/barriers.h"
#include "gpu/drivers.h"
#include "gpu/transfer.h"
#include "gpu/trial.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using gpu::Command;
using gpu::Memory;
using gpu::Recording;
using ::testing::ElementsAre;

/// A real driver, whose use is counted and whose limits can be lowered. For one thread.
class CountingDriver final : public gpu::Driver {
 public:
  std::string name() const override { return real_->name(); }
  std::string description() const override { return real_->description(); }
  const gpu::Limits& limits() const override { return own_limits; }
  bool has(std::string_view variant) const override { return real_->has(variant); }
  const gpu::Program& load(std::string_view variant) override {
    ++launches_scheduled;
    return real_->load(variant);
  }
  bool lost() const noexcept override { return real_->lost(); }
  void close() noexcept override {}

  std::shared_ptr<Memory> allocate(Memory::Kind kind, std::size_t bytes) override {
    auto memory = real_->allocate(kind, bytes);
    allocations_.emplace_back(memory, bytes);
    return memory;
  }

  std::unique_ptr<gpu::Queue> open_queue() override { return std::make_unique<Queue>(*this); }

  std::size_t bytes_held() const {
    std::size_t total = 0;
    for (const auto& [memory, bytes] : allocations_) total += memory.expired() ? 0 : bytes;
    return total;
  }

 private:
  class Queue final : public gpu::Queue {
   public:
    explicit Queue(CountingDriver& owner) : owner_(owner), real_(owner.real_->open_queue()) {}

    std::shared_ptr<Recording> record(std::span<const Command> commands,
                                      Recording::Use use) override {
      owner_.recorded.push_back(use);
      return real_->record(commands, use);
    }
    void submit(std::shared_ptr<Recording> recording) override {
      ++owner_.submissions;
      real_->submit(std::move(recording));
    }
    bool wait(std::chrono::nanoseconds timeout) override {
      return !owner_.seems_busy && real_->wait(timeout);
    }

   private:
    CountingDriver& owner_;
    std::unique_ptr<gpu::Queue> real_;
  };

  std::shared_ptr<gpu::Driver> real_ = gpu_drivers().front();
  std::vector<std::pair<std::weak_ptr<Memory>, std::size_t>> allocations_;

 public:
  gpu::Limits own_limits = real_->limits();
  std::vector<Recording::Use> recorded;
  int submissions = 0;
  int launches_scheduled = 0;
  bool seems_busy = false;
};

class GpuRuns : public ::testing::Test {
 protected:
  /// An input whose first size may change.
  std::string rows_of(int64_t columns) {
    t.inputs.push_back(t.random.floats({3, columns}));
    return t.input("x" + std::to_string(t.inputs.size()), DataType::Float32, {"rows", columns});
  }

  /// An operator that has no GPU kernel.
  std::string on_host(const std::string& x) { return t.node("Atan", {x}); }

  void load(std::size_t memory_limit = 0) {
    runner.emplace(t.plan_on(driver), memory_limit);
    driver->recorded.clear();
  }

  /// Runs and checks the model, and gives how often the host has waited.
  int waits() {
    driver->submissions = 0;
    const std::vector<Tensor> actual = runner->run(t.inputs, {});
    const std::vector<Tensor> expected = t.expected();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(actual[i], expected[i])) << "output " << i;
    }
    return driver->submissions;
  }

  /// Runs the model with each number of rows, and gives how many recordings that has taken.
  std::size_t recordings_for(const Shape& sizes) {
    driver->recorded.clear();
    for (const int64_t rows : sizes) {
      t.inputs[0] = t.random.floats({rows, t.inputs[0].shape()[1]});
      waits();
    }
    return driver->recorded.size();
  }

  std::shared_ptr<CountingDriver> driver = std::make_shared<CountingDriver>();
  GpuTrial t{1};
  std::optional<runtime::Runner> runner;
};

TEST_F(GpuRuns, WaitOnceAndReplayAShapeThatRepeats) {
  t.output(t.node("Softmax", {t.node("Mul", {rows_of(2000), t.weights({2000})})}));
  load();
  for (const int64_t rows : {3, 3, 3, 3, 9, 2, 2, 0}) {
    t.inputs[0] = t.random.floats({rows, 2000});
    EXPECT_EQ(waits(), rows > 0 ? 1 : 0);
  }
  using enum Recording::Use;
  EXPECT_THAT(driver->recorded, ElementsAre(Once, Repeated, Once, Once, Repeated));
}

TEST_F(GpuRuns, ReplayShapesThatTakeTurns) {
  t.output(t.node("Softmax", {on_host(t.node("Mul", {rows_of(40), t.weights({40})}))}));
  load();
  for (int round = 0; round < 3; ++round) recordings_for({1, 2, 3, 4, 5, 6, 7, 8});
  driver->launches_scheduled = 0;
  EXPECT_EQ(recordings_for({3, 8, 1, 1, 5, 2, 7, 4, 6, 8, 2}), 0);
  EXPECT_EQ(driver->launches_scheduled, 0);
}

TEST_F(GpuRuns, KeepTheShapesThatWereUsedLast) {
  t.output(t.node("Exp", {rows_of(1)}));
  load();
  for (int64_t rows = 163; rows >= 100; --rows) recordings_for({rows, rows});
  EXPECT_EQ(recordings_for({163}), 0);
  EXPECT_EQ(recordings_for({99}), 1);
  EXPECT_EQ(recordings_for({163, 161, 100}), 0);
  EXPECT_EQ(recordings_for({162}), 1);
}

TEST_F(GpuRuns, KeepOnlyTheShapesThatTheMemoryLimitHasRoomFor) {
  t.output(t.node("Exp", {rows_of(1)}));
  const auto recordings_within = [&](std::size_t memory_limit) {
    load(memory_limit);
    const Shape sizes = {8, 7, 6, 5, 4, 3, 2, 1};
    for (int round = 0; round < 2; ++round) recordings_for(sizes);
    return recordings_for(sizes);
  };
  EXPECT_EQ(recordings_within(16 << 20), 0);
  EXPECT_EQ(recordings_within(1 << 20), 8);
  EXPECT_EQ(recordings_within(4 << 10), 8);
  EXPECT_EQ(recordings_for({1, 1, 1}), 1) << "the last shape needs no room";
}

TEST_F(GpuRuns, TellShapesApartByTheDataThatDecideThem) {
  const std::string x = t.node("Exp", {rows_of(4)});
  t.output(
      t.node("Softmax", {t.node("Reshape", {x, t.feed(Tensor::from<int64_t>({2}, {1, 12}))})}));
  load();
  for (int round = 0; round < 4; ++round) {
    driver->recorded.clear();
    for (const int64_t rows : {1, 2, 6}) {
      t.inputs[1] = Tensor::from<int64_t>({2}, {rows, 12 / rows});
      waits();
    }
  }
  EXPECT_THAT(driver->recorded, ElementsAre());
}

TEST_F(GpuRuns, DoNotWaitForStepsOfTheHostAtEitherEnd) {
  const std::string x = rows_of(8);
  t.output(on_host(t.node("Add", {t.node("Exp", {x}), on_host(x)})));
  load();
  EXPECT_EQ(waits(), 1);
}

TEST_F(GpuRuns, CrossOnceForIndependentStepsOfTheHost) {
  const std::string x = rows_of(8);
  const std::string a = t.node("Exp", {x});
  const std::string b = t.node("Neg", {x});
  const std::string first = t.node("Abs", {on_host(a)});
  t.output(t.node("Add", {first, on_host(b)}));
  load();
  EXPECT_EQ(waits(), 2);
}

TEST(GpuGraphs, ThatMixTheHostAndTheDeviceGiveThePlainResults) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    GpuTrial t(seed);
    t.optimizes = false;
    Names values = {t.scattered({6, 6}), t.scattered({6, 6}), t.weights({6, 6})};
    const auto any = [&] { return values[t.random.integer(0, std::ssize(values) - 1)]; };
    for (int i = 0; i < 12; ++i) {
      const int64_t kind = t.random.integer(0, 5);
      if (kind < 2) {
        values.push_back(t.node(t.random.pick({"Atan", "Tanh", "Transpose"}), {any()}));
      } else if (kind == 2) {
        values.push_back(t.node("Sub", {any(), any()}));
      } else {
        // Either side may write either part.
        const int64_t axis = t.random.integer(0, 1);
        const std::string joined = t.node(
            "Concat", {t.node(t.random.pick({"Atan", "Neg"}), {any()}), any()}, {{"axis", axis}});
        values.push_back(
            t.node("Slice", {joined, t.integers({3}), t.integers({9}), t.integers({axis})}));
        if (kind == 5) t.output(joined);
      }
    }
    for (std::size_t i = values.size() - 3; i < values.size(); ++i) t.output(values[i]);
    const std::vector<Tensor> expected = t.expected();
    runtime::Runner runner(t.plan_on(gpu_drivers().front()), 0);
    for (int run = 0; run < 2; ++run) {
      const std::vector<Tensor> actual = runner.run(t.inputs, {});
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(is_close(actual[i], expected[i])) << "seed " << seed << ", output " << i;
      }
    }
  }
}

TEST_F(GpuRuns, FollowShapesThatDataDecide) {
  const std::string x = t.node("Relu", {rows_of(5)});
  const std::string places = t.node("Transpose", {t.node("NonZero", {x})});
  t.output(t.node("Exp", {t.node("GatherND", {x, places})}));
  load();
  for (int run = 0; run < 4; ++run) {
    t.inputs[0] = t.random.floats({3, 5});
    waits();
  }
}

TEST_F(GpuRuns, RunTheBodyOfALoopOnTheDevice) {
  ModelBuilder body = t.body();
  body.input("turn", DataType::Int64, {});
  body.output(body.node("Identity", {body.input("go", DataType::Bool, {})}), DataType::Bool);
  const std::string sum = body.input("sum", DataType::Float32, {"rows", 2000});
  body.output(body.node("Add", {sum, body.constant(t.random.floats({2000}))}));
  t.output(t.node("Loop", {t.feed(Tensor::from<int64_t>({}, {5})), "", rows_of(2000)},
                  {{"body", body.graph}}));
  load();
  // The state comes from the host, takes turns between two places, and is downloaded at the end.
  EXPECT_EQ(waits(), 6);
  using enum Recording::Use;
  EXPECT_THAT(driver->recorded, ElementsAre(Once, Once, Once, Repeated, Repeated, Once));
}

TEST_F(GpuRuns, UseTheHostPastTheLimitsOfTheDevice) {
  driver->own_limits.argument_bytes = 16 << 10;
  const std::string picked =
      t.node("Gather", {t.weights({4, 2000}), t.feed(Tensor::from<int64_t>({2}, {3, 0}))});
  t.output(t.node("Exp", {picked}));
  t.output(t.node("Tanh", {rows_of(2000)}));
  load();
  waits();
  std::set<std::string> kernels;
  runner->run(t.inputs, {.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); }});
  EXPECT_THAT(kernels, ::testing::IsSupersetOf({"plain Gather (host)", "map", "transfer"}));
}

TEST_F(GpuRuns, SayWhenAnAllocationIsTooLarge) {
  t.output(t.node("Exp", {rows_of(2000)}));
  driver->own_limits.allocation_bytes = 32 << 10;
  load();
  EXPECT_THAT([&] { waits(); }, fails_with(ErrorCode::OutOfMemory, "32768 bytes in one piece"));
  t.inputs[0] = t.random.floats({1, 2000});
  EXPECT_EQ(waits(), 1);
}

TEST_F(GpuRuns, CountTheirMemoryAndGiveItBack) {
  t.output(t.node("Exp", {rows_of(256)}));
  load(1 << 20);
  const auto run_rows = [&](int64_t rows) {
    t.inputs[0] = t.random.floats({rows, 256});
    waits();
  };
  EXPECT_THAT([&] { run_rows(300); }, fails_with(ErrorCode::OutOfMemory, "memory limit"));
  run_rows(150);
  EXPECT_GT(driver->bytes_held(), 500'000);
  for (int run = 0; run < runtime::kIdleRuns + 2; ++run) run_rows(1);
  EXPECT_LT(driver->bytes_held(), 10'000);
  runner->trim();
  EXPECT_EQ(driver->bytes_held(), 0);
}

TEST_F(GpuRuns, StopWhileTheDeviceIsBusy) {
  t.output(t.node("Exp", {rows_of(8)}));
  load();
  driver->seems_busy = true;
  const auto once_submitted = [&] { return driver->submissions > 0; };
  EXPECT_THAT([&] { runner->run(t.inputs, {.cancelled = once_submitted}); },
              fails_with(ErrorCode::Cancelled, "cancelled"));
  EXPECT_THAT([&] { runner->run(t.inputs, {.timeout = std::chrono::milliseconds(20)}); },
              fails_with(ErrorCode::TimedOut, "timeout"));
  EXPECT_EQ(driver->submissions, 1) << "the second run has not waited for the first's work";
  driver->seems_busy = false;
  EXPECT_EQ(waits(), 1);
}

TEST_F(GpuRuns, SayWhereEachStepRuns) {
  const std::string x = rows_of(8);
  t.output(t.node("Reshape", {on_host(t.node("Exp", {x})), t.node("Shape", {x})}));
  t.optimizes = false;
  std::vector<std::string> places;
  for (const StepPlacement& step : t.plan_on(driver)->placements()) {
    places.push_back(step.op + " " + step.kernel + " " + step.device);
  }
  EXPECT_THAT(places, ElementsAre("Exp map " + driver->name(), "Atan element-wise Atan cpu",
                                  "Shape shape cpu"));
}

TEST_F(GpuRuns, ReadAndWriteTensorsThatAreOnTheDevice) {
  const std::string x = rows_of(8);
  const std::string kept = rows_of(8);
  t.output(t.node("Exp", {x}));
  t.output(on_host(x));
  t.output(kept);
  load();
  const std::vector<Tensor> expected = t.expected();

  // Five tensors in one allocation, at offsets that do not suit loads of four.
  constexpr std::size_t kBytes = 96;
  const auto memory = driver->allocate(Memory::Kind::Device, 2048);
  const auto place = [&](std::size_t i) { return runtime::Resident{memory, (i * 256) + 4}; };
  const auto queue = driver->open_queue();
  for (std::size_t i = 0; i < 2; ++i) {
    gpu::upload(*driver, *queue, t.inputs[i].bytes(), gpu::to_range(place(i), kBytes));
  }
  const std::vector<Tensor> shapes(2, Tensor(DataType::Float32, {3, 8}));
  for (const std::size_t first : {2, 5, 2, 5, 2}) {
    const runtime::Residents residents{
        {place(0), place(1)},
        [&](std::size_t output, DataType, const Shape&) { return place(first + output); }};
    runner->run(shapes, {}, {.residents = &residents});
    for (std::size_t i = 0; i < expected.size(); ++i) {
      Tensor actual(DataType::Float32, {3, 8});
      gpu::download(*driver, *queue, gpu::to_range(place(first + i), kBytes), actual.bytes());
      EXPECT_TRUE(is_close(actual, expected[i])) << "output " << i;
    }
  }
  // Two phases for each of the two sets of addresses.
  EXPECT_EQ(std::ranges::count(driver->recorded, Recording::Use::Repeated), 4);
}

TEST(GpuBarriers, StandOnlyAtHazards) {
  const auto copy = [](std::size_t from, std::size_t to) {
    return Command{.from = {nullptr, from, 10}, .to = {nullptr, to, 10}};
  };
  std::vector<Command> commands = {
      copy(0, 10),  copy(0, 20), copy(25, 40),  // Reads what was written.
      copy(10, 50),                             // The barrier before has covered this.
      copy(0, 30),                              // Writes what is read.
      copy(0, 39),                              // Writes what is written.
  };
  gpu::place_barriers(commands, 16);
  std::vector<bool> barriers;
  for (const Command& command : commands) barriers.push_back(command.barrier);
  EXPECT_THAT(barriers, ElementsAre(false, false, true, false, true, true));
}

}  // namespace
}  // namespace ferrule::testing
