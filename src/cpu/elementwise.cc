// Activations and arithmetic, in whatever layout the operands have.
#include <algorithm>
#include <array>
#include <utility>

#include "cpu/following.h"
#include "cpu/rows.h"
#include "ops/binary.h"
#include "ops/fused.h"
#include "ops/unary.h"

namespace ferrule::cpu {
namespace {

/// Rows with gaps are staged in pieces of this length.
constexpr int64_t kStaged = 256;

/// One operand's part in a run of elements.
struct Line {
  float* data;
  int64_t step;
};

/// For one or two operands of floats.
class ElementwiseKernel : public FollowingKernel {
 private:
  /// For consecutive outputs. `b` means nothing if there is one input.
  virtual void apply(const simd::Routines& simd, int64_t length, simd::Run a, simd::Run b,
                     float* out) const = 0;

  void apply_staged(const simd::Routines& simd, int64_t length, Line a, Line b, Line out) const {
    std::array<std::array<float, kStaged>, 3> staged;
    for (int64_t start = 0; start < length; start += kStaged) {
      const int64_t count = std::min(kStaged, length - start);
      for (int64_t i = 0; i < count; ++i) {
        staged[0][i] = a.data[(start + i) * a.step];
        staged[1][i] = b.data[(start + i) * b.step];
      }
      apply(simd, count, {staged[0].data(), false}, {staged[1].data(), false}, staged[2].data());
      for (int64_t i = 0; i < count; ++i) out.data[(start + i) * out.step] = staged[2][i];
    }
  }

  void compute(const Call& call, Stream& stream) const final {
    const Operand& out = call.outputs[0];
    const Operand& a = call.inputs.front();
    const Operand& b = call.inputs.back();
    const RowWalk walk = long_rows({out, a.broadcast(out.shape), b.broadcast(out.shape)});
    const int64_t a_step = walk.step(1);
    const int64_t b_step = walk.step(2);
    const bool is_direct = walk.step(0) == 1 && (a_step == 0 || a_step == 1) &&
                           (b_step == 0 || b_step == 1) && a_step + b_step > 0;
    for_each_run(stream, walk, is_direct ? 1 : 4, [&](RowWalk::Offsets at, int64_t length) {
      float* to = out.elements<float>() + at[0];
      float* from_a = a.elements<float>() + at[1];
      float* from_b = b.elements<float>() + at[2];
      if (is_direct) {
        apply(stream.simd, length, {from_a, a_step == 0}, {from_b, b_step == 0}, to);
      } else {
        apply_staged(stream.simd, length, {from_a, a_step}, {from_b, b_step}, {to, walk.step(0)});
      }
    });
  }
};

class ActivationKernel final : public ElementwiseKernel {
 public:
  explicit ActivationKernel(Activation activation) : finish_{activation} {}

  std::string_view name() const override { return "activation"; }

 private:
  void apply(const simd::Routines& simd, int64_t length, simd::Run a, simd::Run /*b*/,
             float* out) const override {
    simd.finish(1, length, {a.data}, finish_, {out});
  }

  simd::Finish finish_;
};

class FunctionKernel final : public ElementwiseKernel {
 public:
  explicit FunctionKernel(simd::Function function) : function_(function) {}

  std::string_view name() const override { return "function"; }

 private:
  void apply(const simd::Routines& simd, int64_t length, simd::Run a, simd::Run /*b*/,
             float* out) const override {
    simd.evaluate(function_, length, a.data, out);
  }

  simd::Function function_;
};

class ArithmeticKernel final : public ElementwiseKernel {
 public:
  explicit ArithmeticKernel(simd::Arithmetic operation) : operation_(operation) {}

  std::string_view name() const override { return "arithmetic"; }

 private:
  void apply(const simd::Routines& simd, int64_t length, simd::Run a, simd::Run b,
             float* out) const override {
    simd.combine(operation_, length, a, b, out);
  }

  simd::Arithmetic operation_;
};

/// A kernel for an operator of a family, if the table has its kind.
template <class Tuned, class Family, class Operation, std::size_t kSize>
KernelPtr look_up(const Family& op,
                  const std::pair<typename Family::Kind, Operation> (&table)[kSize]) {
  for (const auto& [kind, operation] : table) {
    if (kind == op.kind) return std::make_unique<Tuned>(operation);
  }
  return nullptr;
}

using ops::Binary;
using ops::Unary;
using ops::Variadic;
using simd::Arithmetic;
using simd::Function;

constexpr std::pair<Unary::Kind, Function> kUnary[] = {
    {Unary::Kind::Neg, Function::Negate},  {Unary::Kind::Abs, Function::Absolute},
    {Unary::Kind::Sqrt, Function::Root},   {Unary::Kind::Reciprocal, Function::Reciprocal},
    {Unary::Kind::Exp, Function::Exp},     {Unary::Kind::Erf, Function::Erf},
    {Unary::Kind::Floor, Function::Floor}, {Unary::Kind::Ceil, Function::Ceil},
    {Unary::Kind::Round, Function::Round}, {Unary::Kind::Log, Function::Log},
    {Unary::Kind::Sin, Function::Sin},     {Unary::Kind::Cos, Function::Cos},
    {Unary::Kind::Elu, Function::Elu},     {Unary::Kind::Softplus, Function::Softplus},
    {Unary::Kind::Mish, Function::Mish},
};
constexpr std::pair<Binary::Kind, Arithmetic> kBinary[] = {
    {Binary::Kind::Add, Arithmetic::Add},      {Binary::Kind::Sub, Arithmetic::Subtract},
    {Binary::Kind::Mul, Arithmetic::Multiply}, {Binary::Kind::Div, Arithmetic::Divide},
    {Binary::Kind::PRelu, Arithmetic::PRelu},
};
constexpr std::pair<Variadic::Kind, Arithmetic> kVariadic[] = {
    {Variadic::Kind::Sum, Arithmetic::Add},
    {Variadic::Kind::Min, Arithmetic::Min},
    {Variadic::Kind::Max, Arithmetic::Max},
};

}  // namespace

KernelPtr lower_elementwise(const Node& node, const Lowering& /*lowering*/) {
  if (const auto* op = node.as<ops::Activate>()) {
    return std::make_unique<ActivationKernel>(op->activation);
  }
  if (const auto* op = node.as<Unary>()) {
    return op->kind != Unary::Kind::Elu || op->alpha == 1 ? look_up<FunctionKernel>(*op, kUnary)
                                                          : nullptr;
  }
  if (const auto* op = node.as<Binary>()) {
    if (op->kind != Binary::Kind::Pow) return look_up<ArithmeticKernel>(*op, kBinary);
    const Tensor& power = node.inputs[1]->data;
    const bool cubes =
        power.type() == DataType::Float32 && power.size() == 1 && power.data<float>()[0] == 3;
    return cubes ? std::make_unique<FunctionKernel>(Function::Cube) : nullptr;
  }
  const auto* op = node.as<Variadic>();
  return op != nullptr && node.inputs.size() == 2 ? look_up<ArithmeticKernel>(*op, kVariadic)
                                                  : nullptr;
}

}  // namespace ferrule::cpu
