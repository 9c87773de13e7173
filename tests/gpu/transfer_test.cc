// Large copies, pinned memory, and the values that stay on a GPU between segments.
#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "cpu/device.h"
#include "gpu/device.h"
#include "gpu/drivers.h"
#include "gpu/transfer.h"
#include "gpu/transfer_queue.h"
#include "gpu/trial.h"
#include "runtime/runner.h"
#include "support/on_device.h"

namespace ferrule::testing {
namespace {

/// A real driver, and the bytes that have crossed to it and back. For one thread.
class MeteredDriver final : public gpu::Driver {
 public:
  explicit MeteredDriver(std::shared_ptr<gpu::Driver> real) : real_(std::move(real)) {}

  std::string name() const override { return real_->name(); }
  std::string description() const override { return real_->description(); }
  const gpu::Limits& limits() const override { return real_->limits(); }
  bool has(std::string_view variant) const override { return real_->has(variant); }
  const gpu::Program& load(std::string_view variant) override { return real_->load(variant); }
  bool lost() const noexcept override { return real_->lost(); }
  void close() noexcept override {}
  std::unique_ptr<gpu::Queue> open_queue() override { return std::make_unique<Queue>(*this); }

  std::shared_ptr<gpu::Memory> allocate(gpu::Memory::Kind kind, std::size_t bytes) override {
    auto memory = real_->allocate(kind, bytes);
    allocations_[memory.get()] = {memory, kind, bytes};
    ++counts.allocations;
    return memory;
  }

  std::size_t bytes_held(gpu::Memory::Kind kind) const {
    std::size_t total = 0;
    for (const auto& [address, each] : allocations_) {
      if (each.kind == kind && !each.memory.expired()) total += each.bytes;
    }
    return total;
  }

  struct Counts {
    std::size_t uploaded = 0;
    std::size_t downloaded = 0;
    int recordings = 0;  ///< Those with kernels.
    int allocations = 0;
    int chained = 0;  ///< Submissions that did not wait for the one before.
  } counts;

 private:
  struct Allocation {
    std::weak_ptr<gpu::Memory> memory;
    gpu::Memory::Kind kind = {};
    std::size_t bytes = 0;
  };

  struct Recording final : gpu::Recording {
    std::shared_ptr<gpu::Recording> real;
    Counts copies;
  };

  class Queue final : public gpu::ChainingQueue {
   public:
    explicit Queue(MeteredDriver& owner) : owner_(owner), real_(owner.real_->open_queue()) {}

    std::shared_ptr<gpu::Recording> record(std::span<const gpu::Command> commands,
                                           Recording::Use use) override {
      auto made = std::make_shared<Recording>();
      made->real = real_->record(commands, use);
      for (const gpu::Command& each : commands) {
        if (each.program != nullptr) continue;
        if (is_on_host(each.from)) made->copies.uploaded += each.from.bytes;
        if (is_on_host(each.to)) made->copies.downloaded += each.to.bytes;
      }
      const auto is_launch = [](const gpu::Command& each) { return each.program != nullptr; };
      owner_.counts.recordings += std::ranges::any_of(commands, is_launch) ? 1 : 0;
      return made;
    }

    void submit(std::shared_ptr<gpu::Recording> recording) override {
      const auto& own = static_cast<const Recording&>(*recording);
      owner_.counts.uploaded += own.copies.uploaded;
      owner_.counts.downloaded += own.copies.downloaded;
      owner_.counts.chained += in_flight_;
      EXPECT_LE(++in_flight_, 2);
      real_->submit(own.real);
    }

    bool wait(std::chrono::nanoseconds timeout) override {
      if (!real_->wait(timeout)) return false;
      in_flight_ = 0;
      return true;
    }

    bool wait_for_earlier(std::chrono::nanoseconds timeout) override {
      if (!chaining().wait_for_earlier(timeout)) return false;
      in_flight_ = std::min(in_flight_, 1);
      return true;
    }

    std::size_t least_bulk_bytes() const override { return chaining().least_bulk_bytes(); }

   private:
    gpu::ChainingQueue& chaining() const { return dynamic_cast<gpu::ChainingQueue&>(*real_); }

    bool is_on_host(const gpu::Range& range) const {
      return owner_.allocations_.at(range.memory.get()).kind != gpu::Memory::Kind::Device;
    }

    MeteredDriver& owner_;
    std::unique_ptr<gpu::Queue> real_;
    int in_flight_ = 0;
  };

  std::shared_ptr<gpu::Driver> real_;
  std::map<const gpu::Memory*, Allocation> allocations_;
};

class GpuTransfers : public ::testing::Test {
 protected:
  static constexpr int64_t kColumns = 5000;
  static constexpr std::size_t kRowBytes = kColumns * sizeof(float);

  /// Room for conditions, counts and tables beside the rows that cross.
  static constexpr std::size_t kSlack = kRowBytes / 2;

  std::string row() {
    t.inputs.push_back(t.random.floats({1, kColumns}));
    return t.input("x" + std::to_string(t.inputs.size()), DataType::Float32, {"rows", kColumns});
  }

  std::string flag(bool value) { return t.feed(Tensor::from_range({}, std::array{value})); }

  /// For a Loop with one state. `fill` adds the outputs that follow the condition.
  template <class Fill>
  std::vector<Attribute> loop_body(const Fill& fill) {
    ModelBuilder body = t.body();
    const std::string name = std::to_string(++loops_);
    body.input("turn" + name, DataType::Int64, {});
    body.output(body.node("Identity", {body.input("go" + name, DataType::Bool, {})}),
                DataType::Bool);
    fill(body, body.input("state" + name, DataType::Float32, {"length" + name, kColumns}));
    return {{"body", body.graph}};
  }

  std::string turns(int64_t count) { return t.feed(Tensor::from<int64_t>({}, {count})); }

  void load(std::size_t memory_limit = 0) { runner.emplace(t.plan_on(driver), memory_limit); }

  /// Runs and checks the model.
  MeteredDriver::Counts run() {
    driver->counts = {};
    const std::vector<Tensor> actual = runner->run(t.inputs, {});
    const std::vector<Tensor> expected = t.expected();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(actual[i], expected[i])) << "output " << i;
    }
    return driver->counts;
  }

  /// Expects that so many rows cross each way, and that warm runs only replay.
  void expect_rows(std::size_t up, std::size_t down) {
    for (int round = 0; round < 4; ++round) {
      t.inputs[0] = t.random.floats(t.inputs[0].shape());
      const MeteredDriver::Counts counts = run();
      EXPECT_THAT(counts.uploaded - (up * kRowBytes), ::testing::Le(kSlack)) << counts.uploaded;
      EXPECT_THAT(counts.downloaded - (down * kRowBytes), ::testing::Le(kSlack))
          << counts.downloaded;
      if (round < 3) continue;
      EXPECT_EQ(counts.recordings + counts.allocations, 0);
    }
  }

  std::shared_ptr<MeteredDriver> driver = std::make_shared<MeteredDriver>(gpu_drivers().front());
  GpuTrial t{1};
  std::optional<runtime::Runner> runner;

 private:
  int loops_ = 0;
};

TEST_F(GpuTransfers, OfAnySizeArriveWholeAndOverlap) {
  runtime::MemoryBudget budget(0);
  const auto host = cpu::make_device(3);
  const auto threads = host->open_stream({}, budget);
  threads->begin();
  gpu::TransferQueue queue(*driver, budget, [&] { return threads->workers(); });
  const RunOptions options;
  const runtime::Caller caller(options, runtime::Clock::now());
  constexpr std::size_t kMebibyte = 1 << 20;
  const auto memory = gpu::allocate_on(*driver, gpu::Memory::Kind::Device, 96 * kMebibyte);
  for (const std::size_t bytes : {std::size_t{1}, kMebibyte - 1, 2 * kMebibyte, (9 * kMebibyte) + 3,
                                  (41 * kMebibyte) + 70'001}) {
    std::vector<std::byte> sent(bytes + 777);
    std::uint32_t state = bytes;
    for (std::byte& each : sent) each = static_cast<std::byte>((state = (state * 69069) + 1) >> 24);
    std::vector<std::byte> received(sent.size());
    const auto parts = [&](std::span<std::byte> all, std::size_t offset) {
      return std::array<gpu::BulkCopy, 2>{{{all.first(bytes), {memory, offset, bytes}},
                                           {all.last(777), {memory, offset + bytes, 777}}}};
    };
    const gpu::Command move{.barrier = true,
                            .from = {memory, 3, sent.size()},
                            .to = {memory, 48 * kMebibyte, sent.size()}};
    driver->counts = {};
    queue.run({parts(sent, 3), queue.record({&move, 1}, gpu::Recording::Use::Once),
               parts(received, move.to.offset)},
              caller);
    EXPECT_TRUE(received == sent) << bytes;
    EXPECT_GE(driver->counts.chained, bytes > 8 * kMebibyte ? 12 : 4) << bytes;
  }
  threads->end();
  EXPECT_LE(driver->bytes_held(gpu::Memory::Kind::Upload), 12 * kMebibyte);
}

TEST_F(GpuTransfers, OfLargeTensorsMeetStepsOnEitherSide) {
  const std::string x = row();
  const std::string negated = t.node("Neg", {x});
  t.output(negated);
  t.output(t.node("Concat", {t.node("Abs", {t.node("Atan", {negated})}), t.node("Atan", {x})},
                  {{"axis", 0}}));
  load();
  for (const int64_t rows : {110, 110, 1, 110}) {
    t.inputs[0] = t.random.floats({rows, kColumns});
    EXPECT_EQ(run().chained > 0, rows > 1);
  }
}

TEST_F(GpuTransfers, SendBytesAsBytes) {
  constexpr int64_t kSide = 64;
  Tensor picture(DataType::UInt8, {1, kSide, kSide, 3});
  for (std::uint8_t& each : picture.data<std::uint8_t>()) each = t.random.integer(0, 255);
  const std::string planes = t.node("Transpose", {t.feed(picture)}, {{"perm", Shape{0, 3, 1, 2}}});
  const std::string levels = t.node("Div", {t.node("Cast", {planes}, {{"to", 1}}), t.scalar(255)});
  t.output(t.node("Conv", {levels, t.weights({4, 3, 3, 3})}));
  load();
  EXPECT_THAT(run().uploaded - picture.size(), ::testing::Le(1024));
}

TEST_F(GpuTransfers, LeaveValuesOnTheDevicePastAShapeThatDataDecide) {
  const std::string x = t.node("Exp", {row()});
  const std::string sizes = t.node("Abs", {t.feed(Tensor::from<int64_t>({2}, {-50, 100}))});
  t.output(t.node("Softmax", {t.node("Reshape", {x, sizes})}));
  load();
  expect_rows(1, 1);
}

TEST_F(GpuTransfers, LeaveValuesOnTheDeviceRoundAnIf) {
  const std::string x = t.node("Exp", {row()});
  ModelBuilder computes = t.body();
  computes.output(computes.node("Tanh", {x}));
  ModelBuilder passes = t.body();
  passes.output(passes.node("Identity", {x}));
  const std::string chosen =
      t.node("If", {flag(true)}, {{"then_branch", computes.graph}, {"else_branch", passes.graph}});
  t.output(t.node("Neg", {chosen}));
  load();
  for (const bool value : {true, false}) {
    t.inputs[1].data<bool>()[0] = value;
    expect_rows(1, 1);
  }
}

TEST_F(GpuTransfers, LeaveTheStateAndTheCapturesOfALoopOnTheDevice) {
  const std::string first = row();
  const std::string captured = row();
  const auto inner = [&](ModelBuilder& body, const std::string& state) {
    body.output(body.node("Tanh", {body.node("Add", {state, captured})}));
  };
  const std::string count = turns(3);
  const auto outer = [&](ModelBuilder& body, const std::string& state) {
    body.output(body.node("Neg", {body.node("Loop", {count, "", state}, loop_body(inner))}));
  };
  t.output(t.node("Loop", {count, "", t.node("Exp", {first})}, loop_body(outer)));
  load();
  expect_rows(2, 1);
  t.inputs[2].data<int64_t>()[0] = 0;
  run();
}

TEST_F(GpuTransfers, BringToTheHostWhatItReads) {
  const std::string x = t.node("Exp", {row()});
  const auto fill = [&](ModelBuilder& body, const std::string& state) {
    const std::string next = body.node("Sub", {state, x});
    body.output(next);
    body.output(next);                            // A stack.
    body.output(body.node("Identity", {x}));      // Of a capture.
    body.output(body.node("Identity", {state}));  // Of the state as it came.
  };
  t.named_node("Loop", {turns(3), "", x}, {"last", "a", "b", "c"}, loop_body(fill));
  for (const char* name : {"last", "a", "b", "c"}) t.output(name);
  t.output(t.node("Atan", {"last"}));
  t.output(t.node("SequenceAt", {t.node("SequenceConstruct", {"last", x}), turns(1)}));
  for (const bool optimizes : {false, true}) {
    t.optimizes = optimizes;
    load();
    for (int round = 0; round < 3; ++round) run();
  }
}

TEST_F(GpuTransfers, CountWhatStaysAgainstTheLimitAndGiveItBack) {
  const std::string x = row();
  const auto grow = [&](ModelBuilder& body, const std::string& state) {
    body.output(body.node("Concat", {state, x}, {{"axis", 0}}));
  };
  const std::string all = t.node("Loop", {turns(20), "", x}, loop_body(grow));
  t.output(t.node("ReduceMax", {all}));
  // Two states of about 21 rows are live at once, and all 20 would take 230.
  load(30 * kRowBytes);
  EXPECT_THAT([&] { run(); }, fails_with(ErrorCode::OutOfMemory, "memory limit"));
  load(60 * kRowBytes);
  EXPECT_LE(run().downloaded, kSlack);
  EXPECT_GT(driver->bytes_held(gpu::Memory::Kind::Device), 40 * kRowBytes);
  t.inputs[1].data<int64_t>()[0] = 1;
  for (int round = 0; round < runtime::kIdleRuns + 2; ++round) runner->run(t.inputs, {});
  EXPECT_LT(driver->bytes_held(gpu::Memory::Kind::Device), 10 * kRowBytes);
  run();
}

TEST_F(GpuTransfers, TakeTheCallersTensorsThroughAnIfOnTheDevice) {
  const std::string x = row();
  ModelBuilder branch = t.body();
  branch.output(branch.node("Exp", {x}));
  ModelBuilder other = t.body();
  other.output(other.node("Identity", {x}));
  t.output(
      t.node("If", {flag(true)}, {{"then_branch", branch.graph}, {"else_branch", other.graph}}));
  load();
  const auto memory = gpu::allocate_on(*driver, gpu::Memory::Kind::Device, 2 * kRowBytes);
  const auto queue = driver->open_queue();
  gpu::upload(*driver, *queue, t.inputs[0].bytes(), {memory, 0, kRowBytes});
  for (const bool is_placed : {true, false}) {
    for (const bool value : {true, false}) {
      t.inputs[1].data<bool>()[0] = value;
      const runtime::Residents residents{
          {{memory, 0}, {}}, [&](std::size_t, DataType, const Shape&) {
            return is_placed ? runtime::Resident{memory, kRowBytes} : runtime::Resident{};
          }};
      driver->counts = {};
      const std::array shapes = {Tensor(DataType::Float32, {1, kColumns}), t.inputs[1]};
      Tensor actual = runner->run(shapes, {}, {.residents = &residents})[0];
      EXPECT_EQ(driver->counts.uploaded + driver->counts.downloaded, is_placed ? 0 : kRowBytes);
      if (is_placed) {
        actual = Tensor(actual.type(), actual.shape());
        gpu::download(*driver, *queue, {memory, kRowBytes, kRowBytes}, actual.bytes());
      }
      EXPECT_TRUE(is_close(actual, t.expected()[0]));
    }
  }
}

TEST_F(GpuTransfers, MayBeCancelledAtAnyPoint) {
  const auto fill = [&](ModelBuilder& body, const std::string& state) {
    body.output(body.node("Neg", {state}));
  };
  t.output(t.node("Loop", {turns(2), "", row()}, loop_body(fill)));
  t.inputs[1] = t.random.floats({110, kColumns});
  load();
  int stops = 0;
  for (bool has_ended = false; !has_ended; ++stops) {
    try {
      runner->run(t.inputs, {.cancelled = [left = stops]() mutable { return left-- == 0; }});
      has_ended = true;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::Cancelled) << error.what();
    }
  }
  EXPECT_GT(stops, 8);
  run();
}

class GpuPinned : public ::testing::Test {
 protected:
  static constexpr int64_t kCount = 600'001;
  static constexpr std::size_t kBytes = kCount * sizeof(float);

  Session negation(std::size_t memory_limit = 0) const {
    ModelBuilder model;
    model.named_node("Neg", {model.input("x", DataType::Float32, {"n"})}, {"y"});
    model.output("y");
    return Session(model.bytes(), {.device = device, .memory_limit = memory_limit});
  }

  Tensor pinned(float value) const {
    Tensor tensor = pinned_tensor(device, DataType::Float32, {kCount});
    std::ranges::fill(tensor.data<float>(), value);
    return tensor;
  }

  static bool holds(const Tensor& tensor, float value) {
    return std::ranges::count(tensor.data<float>(), value) == kCount;
  }

  const Device device = Device::open(test_devices("vulkan").front());
};

TEST_F(GpuPinned, MemoryNeedsNoStagingOnCudaAndOutlivesItsSession) {
  const bool is_cuda = device.name().starts_with("cuda");
  Tensor y = pinned(0);
  {
    // The input and the output on the card leave no room for staging.
    const Session session = negation(is_cuda ? (2 * kBytes) + 50'000 : 0);
    for (const float value : {1.0F, 2.0F, 3.0F}) {
      session.run_into({{"x", pinned(value)}}, {{"y", y}});
      EXPECT_TRUE(holds(y, -value));
    }
    if (is_cuda) {
      EXPECT_THAT([&] { session.run_into({{"x", y.clone()}}, {{"y", pinned(0)}}); },
                  fails_with(ErrorCode::OutOfMemory, "memory limit"));
    }
  }
  EXPECT_TRUE(holds(y, -3));
  negation().run_into({{"x", y}}, {{"y", y}});
  EXPECT_TRUE(holds(y, 3));
}

TEST_F(GpuPinned, MemoryIsLeftAloneOnceARunHasThrown) {
  const Session session = negation();
  for (int questions = 0; questions < 8; ++questions) {
    Tensor y = pinned(0);
    try {
      session.run_into({{"x", pinned(1)}}, {{"y", y}},
                       {.cancelled = [left = questions]() mutable { return left-- == 0; }});
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::Cancelled) << error.what();
    }
    std::ranges::fill(y.data<float>(), 7.0F);
    device.synchronize();
    EXPECT_TRUE(holds(y, 7)) << questions;
  }
}

TEST_F(GpuPinned, AndOtherMemoryServeManyThreads) {
  const Session session = negation();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 3; ++round) {
        const auto value = static_cast<float>((10 * thread) + round);
        const Tensor x = thread % 2 == 0 ? pinned(value) : pinned(value).clone();
        const Tensor y = thread < 2 ? pinned(1) : pinned(1).clone();
        session.run_into({{"x", x}}, {{"y", y}});
        EXPECT_TRUE(holds(y, -value));
      }
    });
  }
}

TEST_F(GpuPinned, TensorsMayBeEmptyAndHoldOnlyNumbers) {
  EXPECT_EQ(pinned_tensor(device, DataType::UInt8, {0, 3}).size(), 0);
  EXPECT_EQ(pinned_tensor(Device::cpu(), DataType::UInt8, {2, 3}).size(), 6);
  EXPECT_THAT([&] { pinned_tensor(device, DataType::String, {1}); },
              fails_with(ErrorCode::Unsupported, "holds numbers"));
  EXPECT_THROW(pinned_tensor(device, DataType::UInt8, {-1}), Error);
  EXPECT_THROW(pinned_tensor(device, DataType::UInt8, {INT64_MAX}), Error);
}

}  // namespace
}  // namespace ferrule::testing
