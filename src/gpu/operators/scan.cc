// CumSum, and NonZero, which rests on it.
#include "gpu/operators/scan.h"

#include <algorithm>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "ops/elements.h"
#include "ops/reductions/cumulative.h"
#include "ops/selection/masks.h"

namespace ferrule::gpu {

#include "gpu/kernels/non_zero.params"
#include "gpu/kernels/scan.params"

namespace {

class CumSumKernel final : public StridedKernel {
 public:
  CumSumKernel(const ops::Cumulative& op, int64_t axis) : op_(op), axis_(axis) {}

  std::string_view name() const override { return "scan"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    Scan{x.shape,
         resolve_axis(axis_, x.rank()),
         {encoder.input(0), x.type, x.strides},
         {encoder.output(0), x.type, call.outputs[0].strides},
         op_.exclusive,
         op_.reverse}
        .launch(encoder);
  }

 private:
  ops::Cumulative op_;
  int64_t axis_;
};

class RunningCountKernel final : public Kernel {
 public:
  std::string_view name() const override { return "scan"; }

  void encode(const Call& call, Encoder& encoder) const override {
    Scan{.shape = {element_count(call.inputs[0].shape)},
         .axis = 0,
         .x = {encoder.input(0), DataType::Bool, {1}},
         .y = {encoder.output(0), DataType::Int64, {1}},
         .total = encoder.output(1)}
        .launch(encoder);
  }
};

class CountedNonZeroKernel final : public Kernel {
 public:
  std::string_view name() const override { return "non-zero"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Shape& shape = call.inputs[0].shape;
    if (std::ssize(shape) > kNonZeroAxes) unsupported("{} axes are too many", shape.size());
    const int64_t count = call.outputs[0].shape[1];
    const Strides strides = Strided::dense(shape).strides;
    NonZeroParameters p{.count = to_int(count), .size = to_int(element_count(shape))};
    p.rank = to_int(call.outputs[0].shape[0]);
    std::ranges::fill(p.strides, to_divisor(1));
    std::ranges::transform(strides, p.strides, to_divisor);
    encoder.launch("non_zero", {encoder.input(0)}, {encoder.output(0)}, p,
                   flat_groups(ceil_divide(count, kWalkThreads)));
  }
};

}  // namespace

int to_number_type(DataType type) {
  if (type == DataType::Float32) return kNumberFloat32;
  if (element_size(type) == 1) return kNumberByte;
  return element_size(type) == 8 ? kNumberInt64 : kNumberInt32;
}

// A long lane is cut into chunks. The running sums of their totals are where each then starts.
// NOLINTNEXTLINE(misc-no-recursion): each level is a 64th as long.
void Scan::launch(Encoder& encoder) const {
  constexpr int64_t kLongestWhole = 256;
  constexpr int64_t kChunk = 64;
  const int64_t length = shape[axis];
  const int64_t chunk = length <= kLongestWhole ? kLongestWhole : kChunk;
  const int64_t direction = is_reversed ? -1 : 1;
  const int64_t first = is_reversed ? length - 1 : 0;
  Shape chunks = shape;
  chunks[axis] = std::max<int64_t>(ceil_divide(length, chunk), 1);
  const Strides numbers = Strided::dense(chunks).strides;
  std::vector<Strides> strides = {y.strides, x.strides, numbers, Strides(shape.size())};
  strides[0][axis] *= direction * chunk;
  strides[1][axis] *= direction * chunk;
  strides[3][axis] = chunk;
  const Axes axes(chunks, strides);
  ScanParameters p{.chunks = axes.walk(),
                   .chunk = to_int(chunk),
                   .size = to_int(length),
                   .x_first = to_int(first * x.strides[axis]),
                   .x_step = to_int(direction * x.strides[axis]),
                   .y_first = to_int(first * y.strides[axis]),
                   .y_step = to_int(direction * y.strides[axis]),
                   .x_type = to_number_type(x.type),
                   .y_type = to_number_type(y.type),
                   .is_exclusive = is_exclusive ? 1 : 0,
                   .has_total = total.bytes != 0 ? 1 : 0};
  Argument carries;
  if (chunks[axis] > 1) {
    const std::size_t bytes = axes.count() * element_size(y.type);
    const Argument totals = encoder.scratch(bytes);
    carries = encoder.scratch(bytes);
    ScanParameters totalling = p;
    totalling.only_totals = 1;
    encoder.launch("scan", {x.argument, {}}, {totals, {}}, totalling, axes.groups());
    Scan{chunks, axis, {totals, y.type, numbers}, {carries, y.type, numbers}, true}.launch(encoder);
    p.has_carries = 1;
  }
  encoder.launch("scan", {x.argument, carries}, {y.argument, total}, p, axes.groups());
}

KernelPtr lower_scan(const Node& node, Lowering& /*lowering*/) {
  const Value& x = *node.inputs[0];
  if (node.as<ops::RunningCount>() != nullptr) return std::make_unique<RunningCountKernel>();
  if (node.as<ops::CountedNonZero>() != nullptr) return std::make_unique<CountedNonZeroKernel>();
  const auto* op = node.as<ops::Cumulative>();
  const bool has_kernel =
      x.type == DataType::Float32 || x.type == DataType::Int32 || x.type == DataType::Int64;
  if (op == nullptr || op->multiplies || !has_kernel || !node.inputs[1]->is_constant()) {
    return nullptr;
  }
  return std::make_unique<CumSumKernel>(*op, ops::scalar<int64_t>(node.inputs[1]->data));
}

}  // namespace ferrule::gpu
