// Element-wise operators and their fused chains, in whatever layout the operands have.
#include "ops/elementwise/elementwise.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/fused.h"

namespace ferrule::gpu {

#include "gpu/kernels/arithmetic.params"
#include "gpu/kernels/map.params"

namespace {

static_assert(kMapInputs == ops::kMaxGpuInputs && kMapSlots == ops::kMaxGpuSlots &&
              kMapInstructions == ops::kMaxGpuInstructions);

/// What the map kernels are to do.
struct Mapping {
  MapParameters parameters{};
  bool on_integers = false;

  /// Which of the node's inputs the slots 1 to 4 hold, if any.
  std::array<std::optional<std::size_t>, kMapInputs> inputs;

  void add(const Operation& operation, std::array<int, 3> operands, int result) {
    const int slots = operands[0] | (operands[1] << 8) | (operands[2] << 16) | (result << 24);
    parameters.instructions[parameters.count++] = {to_parameters(operation), slots};
  }

  bool is_plain_arithmetic() const {
    const auto function = static_cast<Function>(parameters.instructions[0].operation.function);
    return parameters.count == 1 && inputs[0] && inputs[1] &&
           (function == Function::Add || function == Function::Sub || function == Function::Mul);
  }

  /// Whether it has no function such as Sin or Floor, whose result turns on an input's last bits.
  bool is_smooth() const {
    return std::ranges::all_of(parameters.instructions, [](const MapInstruction& instruction) {
      using enum Function;
      const auto function = static_cast<Function>(instruction.operation.function);
      constexpr std::array kOthers = {Add, Sub, Mul,   Div,  Min, Max,
                                      Neg, Abs, PRelu, Mish, Elu, Cast};
      return function <= GeluTanh || std::ranges::count(kOthers, function) > 0;
    });
  }

  bool can_fault() const {
    return std::ranges::any_of(parameters.instructions, [&](const MapInstruction& instruction) {
      const auto function = static_cast<Function>(instruction.operation.function);
      return on_integers ? function >= Function::Div && function <= Function::FMod
                         : function == Function::Sin || function == Function::Cos;
    });
  }
};

/// An operand of a launch, with a stride for each axis of the output.
struct Term {
  Argument argument;
  DataType type;
  Strides strides;
};

Term term_of(Argument argument, const Operand& operand, const Shape& shape) {
  argument.is_half = operand.type == DataType::Float16;
  // One element may have a higher rank than the output, as Clip's bounds may.
  const bool is_single = element_count(operand.shape) == 1;
  return {argument, operand.type,
          is_single ? Strides(shape.size()) : operand.broadcast(shape).strides};
}

/// `terms` are the output and the slots 1 to 4. One that holds no input has no type.
void launch_map(const Mapping& mapping, const Shape& shape, const std::vector<Term>& terms,
                Encoder& encoder) {
  MapParameters parameters = mapping.parameters;
  std::array<Argument, kMapInputs + 1> arguments;
  std::vector<Strides> strides;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    parameters.types[i] = static_cast<int>(terms[i].type);
    arguments[i] = terms[i].argument;
    strides.push_back(terms[i].strides);
  }
  Axes axes(shape, strides);
  bool is_wide = !mapping.on_integers && axes.is_four_wide(0, arguments[0]);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].type == DataType::Undefined) continue;
    const bool is_float = terms[i].type == DataType::Float32 || terms[i].type == DataType::Float16;
    is_wide = is_wide && is_float && (axes.repeats(i) || axes.is_four_wide(i, arguments[i]));
  }
  if (is_wide) axes.take_fours();
  parameters.walk = axes.walk();
  if (is_wide && mapping.is_plain_arithmetic()) {
    encoder.launch(
        "arithmetic", {arguments[1], arguments[2]}, {arguments[0]},
        ArithmeticParameters{parameters.walk, parameters.instructions[0].operation.function},
        axes.groups());
    return;
  }
  const std::string_view on_floats = is_wide ? "map_wide" : "map";
  encoder.launch(mapping.on_integers ? "map_integers" : on_floats,
                 {arguments[1], arguments[2], arguments[3], arguments[4]},
                 {arguments[0], mapping.can_fault() ? encoder.fault() : Argument{}}, parameters,
                 axes.groups());
}

class MapKernel final : public StridedKernel {
 public:
  explicit MapKernel(const Mapping& mapping) : mapping_(mapping) {}

  std::string_view name() const override { return mapping_.on_integers ? "map integers" : "map"; }

  Halves reads_halves(std::size_t /*input*/) const override {
    return mapping_.on_integers || !mapping_.is_smooth() ? Halves::Refused : Halves::IfOutputIsSo;
  }
  bool writes_halves() const override { return !mapping_.on_integers; }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    const Strided* largest = nullptr;
    for (const std::optional<std::size_t> input : mapping_.inputs) {
      const Strided* view = input ? inputs[*input] : nullptr;
      if (view == nullptr || view->rank() > output.size()) continue;
      if (largest == nullptr || element_count(view->shape) > element_count(largest->shape))
        largest = view;
    }
    return largest != nullptr ? largest->broadcast(output).order() : row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    std::vector<Term> terms = {term_of(encoder.output(0), y, y.shape)};
    for (const std::optional<std::size_t> input : mapping_.inputs) {
      terms.push_back(input ? term_of(encoder.input(*input), call.inputs[*input], y.shape)
                            : Term{{}, DataType::Undefined, Strides(y.rank())});
    }
    launch_map(mapping_, y.shape, terms, encoder);
  }

 private:
  Mapping mapping_;
};

Mapping program_mapping(const Node& node, const ops::Translation& translation, bool on_integers) {
  const ferrule::Program& program = translation.program;
  Mapping mapping{.on_integers = on_integers};
  const auto place = [&](std::size_t slot, std::size_t as) {
    if (slot < program.first_constant()) {
      mapping.inputs[as - 1] =
          std::ranges::find(node.inputs, translation.inputs[slot - 1]) - node.inputs.begin();
    } else {
      const ferrule::Program::Constant& constant =
          program.constants[slot - program.first_constant()];
      mapping.parameters.constants[as] = static_cast<float>(ops::number_in(constant));
    }
  };
  if (program.instructions.size() == 1) {
    const ferrule::Program::Instruction& only = program.instructions[0];
    for (std::size_t i = 0; i < operand_count(only.operation.function); ++i)
      place(only.operands[i], i + 1);
  } else {
    for (std::size_t slot = 1; slot < program.first_constant() + program.constants.size(); ++slot)
      place(slot, slot);
  }
  for (const ferrule::Program::Instruction& instruction : program.instructions) {
    Operation operation = instruction.operation;
    if (operation.function == Function::Cast)
      operation.alpha = instruction.result_type == DataType::Bool ? 1 : 0;
    const auto [a, b, c] = instruction.operands;
    mapping.add(operation, {a, b, c}, instruction.result);
  }
  return mapping;
}

bool is_mapped_integer(DataType type) {
  return type == DataType::Int64 || type == DataType::Int32 || type == DataType::Int8 ||
         type == DataType::UInt8;
}

/// For one operator that takes or gives integers, of any size.
std::optional<Mapping> integer_mapping(const Node& node) {
  using enum Function;
  constexpr std::array kKnown = {Add, Sub,   Mul,  Div,         Mod,   FMod, Min,
                                 Max, Equal, Less, LessOrEqual, Where, Neg,  Abs};
  const auto* op = node.as<ops::Elementwise>();
  const bool casts = node.as<ops::Cast>() != nullptr || node.as<ops::CastLike>() != nullptr;
  const Function function = op != nullptr ? op->operation.function : Cast;
  const std::size_t count = operand_count(function);
  if (!casts && (std::ranges::count(kKnown, function) == 0 || node.inputs.size() != count))
    return std::nullopt;
  const DataType from = node.inputs[count - 1]->type;
  const bool is_readable = is_mapped_integer(from) || from == DataType::Float32 ||
                           from == DataType::Float16 || from == DataType::Bool;
  if (casts ? !is_readable || !is_mapped_integer(node.outputs[0]->type) : !is_mapped_integer(from))
    return std::nullopt;
  Mapping mapping{.on_integers = true};
  mapping.add({function}, {1, 2, 3}, 0);
  for (std::size_t i = 0; i < count; ++i)
    mapping.inputs[i] = op != nullptr && op->swaps() ? 1 - i : i;
  return mapping;
}

}  // namespace

KernelPtr lower_elementwise(const Node& node, Lowering& lowering) {
  const std::optional<ops::Translation> found = ops::translate(node);
  if (found && ops::suits_gpus(found->program)) {
    return std::make_unique<MapKernel>(program_mapping(node, *found, false));
  }
  const std::optional<Mapping> mapping = found && ops::suits_gpus_in_integers(found->program)
                                             ? program_mapping(node, *found, true)
                                             : integer_mapping(node);
  return mapping && lowering.driver().has("map_integers") ? std::make_unique<MapKernel>(*mapping)
                                                          : nullptr;
}

}  // namespace ferrule::gpu
