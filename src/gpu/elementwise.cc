// Activations, arithmetic, comparisons, Where and Cast, in whatever layout the operands have.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "base/spans.h"
#include "gpu/axes.h"
#include "gpu/kernels.h"
#include "ops/binary.h"
#include "ops/fused.h"
#include "ops/normalization.h"
#include "ops/unary.h"

namespace ferrule::gpu {

#include "gpu/kernels/map.params"

namespace {

using ops::Binary;
using ops::Unary;
using ops::Variadic;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// What the map kernels are to do.
struct Mapping {
  int operation = kMapIdentity;
  Activation finish = {};
  bool on_integers = false;

  bool can_fault() const {
    return on_integers ? operation == kMapDivide || operation == kMapFlooredRemainder ||
                             operation == kMapTruncatedRemainder
                       : operation == kMapSin || operation == kMapCos;
  }
};

/// An operand of a launch, with a stride for each axis of the output.
struct Term {
  Argument argument;
  DataType type;
  Strides strides;
};

Term term_of(const Argument& argument, const Operand& operand, const Shape& shape) {
  // One element may have a higher rank than the output, as Clip's bounds may.
  const bool is_single = element_count(operand.shape) == 1;
  return {argument, operand.type,
          is_single ? Strides(shape.size()) : operand.broadcast(shape).strides};
}

/// `terms` are the output, and then up to three inputs.
void launch_map(const Mapping& mapping, const Shape& shape, const std::vector<Term>& terms,
                Encoder& encoder) {
  MapParameters parameters{.operation = mapping.operation, .finish = to_finish(mapping.finish)};
  std::array<Argument, 4> arguments;
  std::vector<Strides> strides;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    parameters.types[i] = static_cast<int>(terms[i].type);
    arguments[i] = terms[i].argument;
    strides.push_back(terms[i].strides);
  }
  Axes axes(shape, strides);
  bool is_wide = axes.is_four_wide(0, arguments[0]);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    is_wide = is_wide && terms[i].type == DataType::Float32 &&
              (axes.repeats(i) || axes.is_four_wide(i, arguments[i]));
  }
  if (is_wide) axes.take_fours();
  parameters.walk = axes.walk();
  const std::string_view on_floats = is_wide ? "map_wide" : "map";
  encoder.launch(mapping.on_integers ? "map_integers" : on_floats,
                 {arguments[1], arguments[2], arguments[3]},
                 {arguments[0], mapping.can_fault() ? encoder.fault() : Argument{}}, parameters,
                 axes.groups());
}

class MapKernel final : public StridedKernel {
 public:
  /// It takes the first `inputs` of the node's. If those are more than the operation has, as for a
  /// Sum, each is combined with the result so far.
  MapKernel(Mapping mapping, std::size_t inputs) : mapping_(mapping), inputs_(inputs) {}

  std::string_view name() const override { return mapping_.on_integers ? "map integers" : "map"; }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    const Strided* largest = inputs[0];
    for (const Strided* view : inputs.first(inputs_)) {
      if (view != nullptr && view->rank() <= output.size() &&
          element_count(view->shape) > element_count(largest->shape))
        largest = view;
    }
    return largest->broadcast(output).order();
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    std::vector<Term> terms = {term_of(encoder.output(0), y, y.shape)};
    for (std::size_t i = 0; i < inputs_; ++i) {
      if (terms.size() == 3 && mapping_.operation != kMapWhere && mapping_.operation != kMapClip) {
        const Term partial{encoder.scratch(element_count(y.shape) * element_size(y.type)), y.type,
                           Strided::dense(y.shape, y.order()).strides};
        launch_map(mapping_, y.shape, {partial, terms[1], terms[2]}, encoder);
        terms = {terms[0], partial};
      }
      terms.push_back(call.inputs[i] ? term_of(encoder.input(i), call.inputs[i], y.shape)
                                     : open_bound(i == 1 ? -kInfinity : kInfinity, y, encoder));
    }
    launch_map(mapping_, y.shape, terms, encoder);
  }

 private:
  /// For one that a Clip omits.
  static Term open_bound(float bound, const Operand& y, Encoder& encoder) {
    return {encoder.table(std::as_bytes(std::span(&bound, 1))), DataType::Float32,
            Strides(y.rank())};
  }

  Mapping mapping_;
  std::size_t inputs_;
};

/// BatchNormalization with constant parameters: a factor and an addend for each channel.
class AffineKernel final : public StridedKernel {
 public:
  AffineKernel(const Node& node, float epsilon, Lowering& lowering) {
    const auto input = [&](std::size_t index) { return node.inputs[index]->data.data<float>(); };
    const std::size_t channels = input(1).size();
    std::vector<float> factors(channels);
    std::vector<float> addends(channels);
    for (std::size_t c = 0; c < channels; ++c) {
      const double factor = input(1)[c] / std::sqrt(static_cast<double>(input(4)[c]) + epsilon);
      factors[c] = static_cast<float>(factor);
      addends[c] = static_cast<float>(input(2)[c] - (input(3)[c] * factor));
    }
    const auto pack = [&](std::span<const float> values) {
      return lowering.pack(nullptr, "", values.size_bytes(), [&](std::span<std::byte> to) {
        copy_range(std::as_bytes(values), to.begin());
      });
    };
    factors_ = pack(factors);
    addends_ = pack(addends);
  }

  std::string_view name() const override { return "affine"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    const Strides channel = y.rank() > 1 ? position_along(1, y.rank()) : Strides(y.rank());
    launch_map({kMapMultiplyAdd}, y.shape,
               {term_of(encoder.output(0), y, y.shape),
                term_of(encoder.input(0), call.inputs[0], y.shape),
                {factors_, y.type, channel},
                {addends_, y.type, channel}},
               encoder);
  }

 private:
  Argument factors_;
  Argument addends_;
};

template <class Kind, std::size_t kSize>
std::optional<Mapping> look_up(Kind kind, const std::pair<Kind, int> (&table)[kSize]) {
  for (const auto& [listed, operation] : table) {
    if (listed == kind) return Mapping{operation};
  }
  return std::nullopt;
}

constexpr std::pair<Unary::Kind, int> kUnaryMaps[] = {
    {Unary::Kind::Neg, kMapNegate},        {Unary::Kind::Abs, kMapAbsolute},
    {Unary::Kind::Sign, kMapSign},         {Unary::Kind::Floor, kMapFloor},
    {Unary::Kind::Ceil, kMapCeil},         {Unary::Kind::Round, kMapRound},
    {Unary::Kind::Sqrt, kMapRoot},         {Unary::Kind::Reciprocal, kMapReciprocal},
    {Unary::Kind::Exp, kMapExp},           {Unary::Kind::Log, kMapLog},
    {Unary::Kind::Erf, kMapErf},           {Unary::Kind::Sin, kMapSin},
    {Unary::Kind::Cos, kMapCos},           {Unary::Kind::Softplus, kMapSoftplus},
    {Unary::Kind::Softsign, kMapSoftsign}, {Unary::Kind::Mish, kMapMish},
};

// Any result but zero is true, so arithmetic serves for logic.
constexpr std::pair<Binary::Kind, int> kBinaryMaps[] = {
    {Binary::Kind::Add, kMapAdd},
    {Binary::Kind::Sub, kMapSubtract},
    {Binary::Kind::Mul, kMapMultiply},
    {Binary::Kind::Div, kMapDivide},
    {Binary::Kind::Pow, kMapPower},
    {Binary::Kind::PRelu, kMapPRelu},
    {Binary::Kind::Mod, kMapFlooredRemainder},
    {Binary::Kind::FMod, kMapTruncatedRemainder},
    {Binary::Kind::And, kMapMultiply},
    {Binary::Kind::Or, kMapAdd},
    {Binary::Kind::Xor, kMapSubtract},
};

constexpr std::pair<Variadic::Kind, int> kVariadicMaps[] = {
    {Variadic::Kind::Sum, kMapAdd},
    {Variadic::Kind::Min, kMapMin},
    {Variadic::Kind::Max, kMapMax},
};

std::optional<Mapping> unary_mapping(const Unary& op) {
  if (const auto activation = ops::as_activation(op)) return Mapping{kMapIdentity, *activation};
  using To = Activation::Kind;
  switch (op.kind) {
    case Unary::Kind::Elu:
      return Mapping{kMapElu, {To::Identity, op.alpha, 1}};
    case Unary::Kind::Selu:
      return Mapping{kMapElu, {To::Identity, op.alpha, op.beta}};
    default:
      return look_up(op.kind, kUnaryMaps);
  }
}

bool is_cast(const Node& node) {
  return node.as<ops::Cast>() != nullptr || node.as<ops::CastLike>() != nullptr;
}

std::optional<Mapping> mapping_of(const Node& node) {
  if (const auto* op = node.as<ops::Activate>()) return Mapping{kMapIdentity, op->activation};
  if (const auto* op = node.as<Unary>()) return unary_mapping(*op);
  if (const auto* op = node.as<Binary>()) return look_up(op->kind, kBinaryMaps);
  if (const auto* op = node.as<Variadic>()) {
    return node.inputs.size() > 1 ? look_up(op->kind, kVariadicMaps) : Mapping{};
  }
  if (const auto* op = node.as<ops::Compare>()) {
    static_assert(static_cast<int>(ops::Compare::Kind::GreaterOrEqual) ==
                  kMapGreaterOrEqual - kMapEqual);
    return Mapping{kMapEqual + static_cast<int>(op->kind)};
  }
  if (node.as<ops::Not>() != nullptr) return Mapping{kMapEqual};  // An absent input is zero.
  if (node.as<ops::IsNaN>() != nullptr) return Mapping{kMapIsNaN};
  if (node.as<ops::Where>() != nullptr) return Mapping{kMapWhere};
  if (node.as<ops::Clip>() != nullptr) return Mapping{kMapClip};
  return is_cast(node) ? std::optional(Mapping{}) : std::nullopt;
}

bool is_mapped_integer(DataType type) {
  return type == DataType::Int64 || type == DataType::Int32 || type == DataType::Int8 ||
         type == DataType::UInt8;
}

bool is_mapped(const Value* value) {
  return value == nullptr || is_mapped_integer(value->type) || value->type == DataType::Float32 ||
         value->type == DataType::Float16 || value->type == DataType::Bool;
}

KernelPtr lower_affine(const Node& node, float epsilon, Lowering& lowering) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = *node.inputs[i];
    if (input.type != DataType::Float32) return nullptr;
    if (i > 0 && (!input.is_constant() || input.data.size() != node.inputs[1]->data.size()))
      return nullptr;
  }
  return std::make_unique<AffineKernel>(node, epsilon, lowering);
}

}  // namespace

KernelPtr lower_elementwise(const Node& node, Lowering& lowering) {
  if (const auto* op = node.as<ops::BatchNormalization>()) {
    return lower_affine(node, op->epsilon, lowering);
  }
  std::optional<Mapping> mapping = mapping_of(node);
  if (!mapping || !is_mapped(node.outputs[0]) || !std::ranges::all_of(node.inputs, is_mapped)) {
    return nullptr;
  }
  const int operation = mapping->operation;
  mapping->on_integers = is_mapped_integer(node.outputs[0]->type) ||
                         (!is_cast(node) && is_mapped_integer(node.inputs[0]->type));
  const bool is_known =
      mapping->on_integers
          ? operation <= kMapTruncatedRemainder && mapping->finish == Activation{} &&
                lowering.driver().has("map_integers")
          : operation != kMapFlooredRemainder && operation != kMapTruncatedRemainder;
  if (!is_known) return nullptr;
  return std::make_unique<MapKernel>(*mapping, is_cast(node) ? 1 : node.inputs.size());
}

}  // namespace ferrule::gpu
