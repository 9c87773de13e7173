// What makes masks and applies them: comparisons, casts to float32, and Where.
#include <functional>

#include "cpu/following.h"
#include "cpu/rows.h"
#include "ops/binary.h"
#include "ops/unary.h"

namespace ferrule::cpu {
namespace {

/// `to[i] = value(i)`, in blocks of a fixed size, which compilers vectorise without being pressed.
template <class T, class Value>
void generate(int64_t length, T* to, const Value& value) {
  constexpr int64_t kBlock = 16;
  int64_t i = 0;
  for (; i + kBlock <= length; i += kBlock) {
    T block[kBlock];
    for (int64_t j = 0; j < kBlock; ++j) block[j] = value(i + j);
    std::copy_n(block, kBlock, to + i);
  }
  for (; i < length; ++i) to[i] = value(i);
}

/// `Relation` holds between the inputs, or between them swapped.
template <class T, class Relation>
class CompareKernel final : public FollowingKernel {
 public:
  explicit CompareKernel(bool swaps) : swaps_(swaps) {}

  std::string_view name() const override { return "compare"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& out = call.outputs[0];
    const Operand& left = call.inputs[swaps_ ? 1 : 0];
    const Operand& right = call.inputs[swaps_ ? 0 : 1];
    const RowWalk walk = long_rows({out, left.broadcast(out.shape), right.broadcast(out.shape)});
    const std::array steps{walk.step(0), walk.step(1), walk.step(2)};
    for_each_run(stream, walk, 1, [&](RowWalk::Offsets at, int64_t length) {
      bool* to = out.elements<bool>() + at[0];
      const T* a = left.elements<T>() + at[1];
      const T* b = right.elements<T>() + at[2];
      if (steps == std::array<int64_t, 3>{1, 1, 0}) {
        generate(length, to, [a, y = *b](int64_t i) { return Relation()(a[i], y); });
      } else if (steps == std::array<int64_t, 3>{1, 0, 1}) {
        generate(length, to, [x = *a, b](int64_t i) { return Relation()(x, b[i]); });
      } else {
        for (int64_t i = 0; i < length; ++i)
          to[i * steps[0]] = Relation()(a[i * steps[1]], b[i * steps[2]]);
      }
    });
  }

  bool swaps_;
};

template <class T>
KernelPtr make_comparison(ops::Compare::Kind kind) {
  using Kind = ops::Compare::Kind;
  if (kind == Kind::Equal) return std::make_unique<CompareKernel<T, std::equal_to<>>>(false);
  if (kind == Kind::Less || kind == Kind::Greater) {
    return std::make_unique<CompareKernel<T, std::less<>>>(kind == Kind::Greater);
  }
  return std::make_unique<CompareKernel<T, std::less_equal<>>>(kind == Kind::GreaterOrEqual);
}

/// From bool or uint8.
class ByteCastKernel final : public FollowingKernel {
 public:
  std::string_view name() const override { return "cast"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const RowWalk walk = long_rows({call.outputs[0], call.inputs[0]});
    for_each_run(stream, walk, 1, [&](RowWalk::Offsets at, int64_t length) {
      float* to = call.outputs[0].elements<float>() + at[0];
      const std::uint8_t* from = call.inputs[0].elements<std::uint8_t>() + at[1];
      if (walk.step(0) == 1 && walk.step(1) == 1) {
        generate(length, to, [from](int64_t i) { return static_cast<float>(from[i]); });
      } else {
        for (int64_t i = 0; i < length; ++i) to[i * walk.step(0)] = from[i * walk.step(1)];
      }
    });
  }
};

class WhereKernel final : public FollowingKernel {
 public:
  std::string_view name() const override { return "where"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& out = call.outputs[0];
    const std::vector<Operand>& in = call.inputs;
    const RowWalk walk = long_rows(
        {out, in[0].broadcast(out.shape), in[1].broadcast(out.shape), in[2].broadcast(out.shape)});
    const auto is_run = [&](std::size_t operand) {
      return walk.step(operand) == 0 || walk.step(operand) == 1;
    };
    const bool is_direct = walk.step(0) == 1 && walk.step(1) == 1 && is_run(2) && is_run(3);
    for_each_run(stream, walk, is_direct ? 1 : 4, [&](RowWalk::Offsets at, int64_t length) {
      float* to = out.elements<float>() + at[0];
      const bool* condition = in[0].elements<bool>() + at[1];
      const float* a = in[1].elements<float>() + at[2];
      const float* b = in[2].elements<float>() + at[3];
      if (is_direct) {
        stream.simd.select(length, condition, {a, walk.step(2) == 0}, {b, walk.step(3) == 0}, to);
        return;
      }
      for (int64_t i = 0; i < length; ++i) {
        to[i * walk.step(0)] =
            condition[i * walk.step(1)] ? a[i * walk.step(2)] : b[i * walk.step(3)];
      }
    });
  }
};

}  // namespace

KernelPtr lower_masks(const Node& node) {
  const DataType type = node.inputs[0]->type;
  if (const auto* op = node.as<ops::Compare>()) {
    if (type == DataType::Int32) return make_comparison<std::int32_t>(op->kind);
    return type == DataType::Float32 ? make_comparison<float>(op->kind) : nullptr;
  }
  if (node.outputs[0]->type != DataType::Float32) return nullptr;
  if (node.as<ops::Where>() != nullptr) return std::make_unique<WhereKernel>();
  const bool casts_bytes =
      node.as<ops::Cast>() != nullptr && (type == DataType::Bool || type == DataType::UInt8);
  return casts_bytes ? std::make_unique<ByteCastKernel>() : nullptr;
}

}  // namespace ferrule::cpu
