#include "gpu/product_rig.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "base/errors.h"
#include "gpu/device.h"
#include "gpu/drivers.h"
#include "gpu/operators/product_launch.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"
#include "ops/movement/views.h"
#include "ops/products/matmul.h"
#include "runtime/plain.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

/// Shortens the depth in each launch of one program.
class FaultyTileQueue final : public gpu::Queue {
 public:
  FaultyTileQueue(std::unique_ptr<gpu::Queue> inner, const gpu::Program& faulty)
      : inner_(std::move(inner)), faulty_(faulty) {}

  std::shared_ptr<gpu::Recording> record(std::span<const gpu::Command> commands,
                                         gpu::Recording::Use use) override {
    std::vector<gpu::Command> changed(commands.begin(), commands.end());
    for (gpu::Command& command : changed) {
      if (command.program == &faulty_) {
        command.parameters[offsetof(gpu::ProductParameters, depth) / 4] -= 8;
      }
    }
    return inner_->record(changed, use);
  }
  void submit(std::shared_ptr<gpu::Recording> recording) override {
    inner_->submit(std::move(recording));
  }
  bool wait(std::chrono::nanoseconds timeout) override { return inner_->wait(timeout); }

 private:
  std::unique_ptr<gpu::Queue> inner_;
  const gpu::Program& faulty_;
};

Tensor rounded_factors(const Tensor& x, Precision precision) {
  Tensor result = x.clone();
  if (precision == Precision::Float16) {
    Tensor halves(DataType::Float16, x.shape());
    ops::convert(x, halves);
    ops::convert(halves, result);
  } else if (precision == Precision::Tf32) {
    for (float& value : result.data<float>()) {
      int exponent = 0;
      const float fraction = std::frexp(value, &exponent);
      value = std::ldexp(std::round(fraction * 2048), exponent - 11);
    }
  }
  return result;
}

/// A graph whose inputs hold operands among NaNs, so that a read beside one shows.
class ScatteredGraph {
 public:
  Value* add(OpPtr op, std::vector<Value*> operands) {
    return graph.add_node("step", std::move(op), std::move(operands)).outputs[0];
  }

  Value* feed(const Tensor& value) {
    inputs.push_back(value);
    Value* fed = graph.add_input("x", DataType::Float32, to_dims(value.shape()));
    return stores_halves && value.size() > 0 && !value.shape().empty() ? wanted(copied(fed)) : fed;
  }

  /// By a kernel that can read and write halves.
  Value* copied(Value* x) {
    Value* no_pads = graph.add_constant(Tensor(DataType::Int64, {2 * std::ssize(x->dims())}));
    return add(std::make_shared<ops::Pad>(ops::Pad::Mode::Constant), {x, no_pads});
  }

  /// Gives the value a reader that wants it as halves.
  Value* wanted(Value* x) {
    const Tensor column(DataType::Float32, {to_shape(x->dims())->back()});
    graph.add_output(add(std::make_shared<ops::MatMul>(), {x, graph.add_constant(column)}));
    return x;
  }

  /// The value lies in this order, and along one place in it after a gap and perhaps backwards.
  Value* scatter(const Tensor& value, const AxisOrder& order, std::size_t place, int64_t gap,
                 bool is_reversed) {
    const Strided source = Strided::dense(value.shape()).permuted(order);
    const int64_t size = source.shape[place];
    Shape shape = source.shape;
    shape[place] += gap;
    Tensor stored(DataType::Float32, shape);
    std::ranges::fill(stored.data<float>(), NAN);
    const int64_t start = is_reversed ? size - 1 : gap;
    const int64_t step = is_reversed ? -1 : 1;
    copy_strided(sizeof(float), value.bytes().data(), source, stored.bytes().data(),
                 Strided::dense(shape).sliced(place, start, size, step));
    Value* cut = add(std::make_shared<ops::Slice>(),
                     {feed(stored), integer(start), integer(is_reversed ? INT64_MIN : INT64_MAX),
                      integer(static_cast<int64_t>(place)), integer(step)});
    AxisOrder back(order.size());
    for (std::size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
    return add(std::make_shared<ops::Transpose>(back), {cut});
  }

  bool stores_halves = false;
  Graph graph;
  std::vector<Tensor> inputs;

 private:
  Value* integer(int64_t value) { return graph.add_constant(Tensor::from<int64_t>({1}, {value})); }
};

AxisOrder liked_order(const Problem& problem, std::size_t rank) {
  return problem.has_pictures && rank > 2 ? channels_last(rank) : row_major(rank);
}

/// A tidy operand can be four-wide, though a matrix may have its rows or its columns consecutive.
Value* add_operand(ScatteredGraph& scattered, const Problem& problem, std::size_t index,
                   bool is_tidy, Random& random) {
  const Tensor& value = problem.operands[index];
  const auto rank = std::ssize(value.shape());
  if (!value) return nullptr;
  if (problem.constants.contains(index)) return scattered.graph.add_constant(value);
  if (rank == 0 || value.size() == 0) return scattered.feed(value);
  AxisOrder order = liked_order(problem, rank);
  if (is_tidy) {
    const bool turns = !problem.has_pictures && index == 1 && rank > 1 && random.integer(0, 3) > 0;
    if (turns) std::swap(order[rank - 1], order[rank - 2]);
    return scattered.scatter(value, order, rank - 1, random.pick({0, 4, 8}), false);
  }
  if (random.flip()) std::swap(order[random.integer(0, rank - 1)], order.back());
  return scattered.scatter(value, order, random.integer(0, rank - 1), random.pick({0, 1, 4, 5}),
                           random.integer(0, 3) == 0);
}

void for_tiles(bool stores_halves, const std::function<void(Rig&)>& visit) {
  for (const auto& driver : gpu_drivers()) {
    for (const gpu::Tile& tile : gpu::kTiles) {
      if (tile.factors != Precision::Float32 && !driver->has(tile.variant)) continue;
      if (stores_halves && tile.factors != Precision::Float16) continue;
      SCOPED_TRACE(driver->name() + " with " + std::string(tile.variant));
      Rig rig(driver, tile.factors);
      rig.driver->only_tile = &tile;
      rig.stores_halves = stores_halves;
      visit(rig);
      EXPECT_THAT(rig.driver->launched, ::testing::Contains(tile.variant));
    }
  }
}

}  // namespace

NarrowedDriver::NarrowedDriver(std::shared_ptr<gpu::Driver> inner)
    : stated_limits(inner->limits()), inner_(std::move(inner)) {}

bool NarrowedDriver::has(std::string_view variant) const {
  const bool is_tile = std::ranges::count(gpu::kTiles, variant, &gpu::Tile::variant) > 0;
  return inner_->has(variant) &&
         (only_tile == nullptr || !is_tile || variant == only_tile->variant);
}

const gpu::Program& NarrowedDriver::load(std::string_view variant) {
  if (variant == refused_tile) fail(ErrorCode::Failed, "cannot compile {}", variant);
  launched.emplace(variant);
  return inner_->load(variant);
}

std::unique_ptr<gpu::Queue> NarrowedDriver::open_queue() {
  if (faulty_tile.empty()) return inner_->open_queue();
  return std::make_unique<FaultyTileQueue>(inner_->open_queue(), inner_->load(faulty_tile));
}

Rig::Rig(const std::shared_ptr<gpu::Driver>& driver, Precision precision)
    : driver(std::make_shared<NarrowedDriver>(driver)),
      device(gpu::make_device(this->driver, runtime::reference_device())),
      precision(precision) {}

void Rig::check(const Problem& given, Random& random) {
  Problem problem = given;
  for (std::size_t i = 0; stores_halves && i < problem.operands.size(); ++i) {
    Tensor& operand = problem.operands[i];
    if (operand && !problem.constants.contains(i)) operand = rounded_factors(operand, precision);
  }
  std::vector<Tensor> operands = problem.operands;
  for (Tensor& factor : std::span(operands).first(problem.factors)) {
    factor = rounded_factors(factor, precision);
  }
  Tensor expected = evaluate(*problem.op, operands)[0];

  ScatteredGraph scattered;
  scattered.stores_halves = stores_halves;
  const bool is_tidy = random.flip();
  std::vector<Value*> inputs;
  for (std::size_t i = 0; i < problem.operands.size(); ++i) {
    inputs.push_back(add_operand(scattered, problem, i, is_tidy, random));
  }
  Value* result = scattered.add(problem.op, inputs);

  // The result is written into its part of a Concat, between others that must stay as they are.
  if (const auto rank = std::ssize(expected.shape()); rank > 0 && expected.size() > 0) {
    const AxisOrder order = liked_order(problem, rank);
    const auto axis = static_cast<int64_t>(order[is_tidy ? rank - 1 : random.integer(0, rank - 1)]);
    Shape shape = expected.shape();
    shape[axis] = std::min<int64_t>(shape[axis], is_tidy ? random.pick({4, 8}) : 1);
    const Tensor beside = rounded_factors(random.floats(shape), Precision::Float16);
    const auto concat = std::make_shared<ops::Concat>(axis);
    const auto transpose = std::make_shared<ops::Transpose>(order);
    Value* other = scattered.scatter(beside, order, 0, 0, false);
    result = scattered.add(transpose, {scattered.add(concat, {other, result, other})});
    expected = evaluate(*transpose, evaluate(*concat, {beside, expected, beside}))[0];
    if (stores_halves) result = scattered.copied(scattered.wanted(result));
  }
  scattered.graph.add_output(result);

  // Many multiprocessors make the rule split the depth, and one makes it not.
  driver->stated_limits.compute_units = random.pick({1, 1000});
  const auto plan =
      runtime::Plan::build(std::move(scattered.graph), device, {.precision = precision});
  const std::set<std::string> earlier = std::exchange(driver->launched, {});
  const Tensor actual = runtime::Runner(plan, 0).run(scattered.inputs, {}).back();
  if (stores_halves && !expected.shape().empty()) {
    EXPECT_TRUE(is_close(actual, rounded_factors(actual, precision), 0)) << "it was not stored so";
    EXPECT_TRUE(is_close(actual, expected, problem.tolerance + 0x1p-11F));
  } else {
    EXPECT_TRUE(is_close(actual, expected, problem.tolerance));
  }
  const auto multiplies = [](const std::string& variant) {
    return variant.starts_with("product") || variant.starts_with("conv") ||
           variant.starts_with("attention");
  };
  EXPECT_TRUE(expected.size() == 0 || std::ranges::any_of(driver->launched, multiplies));
  driver->launched.insert(earlier.begin(), earlier.end());
}

void for_each_tile(const std::function<void(Rig&)>& visit) { for_tiles(false, visit); }

void for_each_half_tile(const std::function<void(Rig&)>& visit) { for_tiles(true, visit); }

void for_each_driver(Precision precision, const std::function<void(Rig&)>& visit) {
  for (const auto& driver : gpu_drivers()) {
    SCOPED_TRACE(driver->name());
    Rig rig(driver, precision);
    visit(rig);
  }
}

void for_each_seed(unsigned count, const std::function<void(Random&)>& visit) {
  for (unsigned seed = 0; seed < count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    visit(random);
  }
}

Shape random_sizes(Random& random, std::size_t count, int64_t low, int64_t high) {
  Shape sizes(count);
  for (int64_t& size : sizes) size = random.integer(low, high);
  return sizes;
}

ops::Epilogue random_epilogue(Random& random, bool has_residual) {
  const auto activation = [&] {
    const auto last = static_cast<int64_t>(Function::GeluTanh);
    const auto kind = static_cast<Function>(random.flip() ? 0 : random.integer(1, last));
    return Activation{kind, kind == Function::Clamp ? -0.75F : 0.25F, 0.5F};
  };
  return {activation(), has_residual ? activation() : Activation{}};
}

Tensor random_weights(Random& random, Shape shape, int64_t depth) {
  const float size = 2 / std::sqrt(static_cast<float>(std::max<int64_t>(depth, 1)));
  return random.floats(std::move(shape), -size, size);
}

}  // namespace ferrule::testing
