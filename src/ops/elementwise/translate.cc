// Turns element-wise nodes into a program.
#include <algorithm>
#include <limits>

#include "base/spans.h"
#include "ops/elements.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/fused.h"

namespace ferrule::ops {
namespace {

bool is_half(DataType type) { return type == DataType::Float16 || type == DataType::BFloat16; }

bool has_usual_type(const Value* value) {
  return value == nullptr || is_float(value->type) || is_integer(value->type) ||
         value->type == DataType::Bool;
}

/// Whether a cast to halves may go by way of float32, and still round as if it did not.
bool rounds_once(DataType from, DataType to) {
  return element_size(from) <= 2 || from == DataType::Float32 ||
         (to == DataType::Float16 && is_integer(from));
}

/// Exporters often give each reader its own copy of a constant.
bool is_same(const Value& a, const Value& b) {
  return &a == &b || (a.is_constant() && b.is_constant() && a.type == b.type &&
                      a.shape == b.shape && same_bytes(a.data.bytes(), b.data.bytes()));
}

class Translator {
 public:
  explicit Translator(Value* first) {
    if (first != nullptr) term_of(first);
  }

  /// Whether the node could be added.
  bool add(const Node& node) {
    const auto* op = node.as<Elementwise>();
    const bool casts = node.as<Cast>() != nullptr || node.as<CastLike>() != nullptr;
    if ((op == nullptr && !casts) || !has_usual_type(node.outputs[0]) ||
        !std::ranges::all_of(node.inputs, has_usual_type)) {
      return false;
    }
    const DataType type = node.outputs[0]->type;
    const std::optional<Id> value = casts ? term_of(node.inputs[0]) : apply(*op, node);
    if (!value) return false;
    // The plain kernels, too, compute in a wider type than the output's.
    if (casts && is_half(type) && !rounds_once(terms_[*value].type, type)) return false;
    result_ = cast(*value, type);
    values_.emplace_back(node.outputs[0], result_);
    return true;
  }

  std::optional<Translation> finish() && {
    if (!terms_[result_].instruction) {
      result_ = emit({Function::Cast}, terms_[result_].type, {result_});
    }
    std::vector<std::size_t> reads_left = count_reads();
    std::vector<std::size_t> slots(terms_.size());
    Translation result;
    Program& program = result.program;
    for (Id id = 0; id < terms_.size(); ++id) {
      if (terms_[id].input == nullptr) continue;
      result.inputs.push_back(terms_[id].input);
      program.inputs.push_back(terms_[id].type);
      slots[id] = program.inputs.size();
    }
    for (Id id = 0; id < terms_.size(); ++id) {
      if (!terms_[id].constant || reads_left[id] == 0) continue;
      Program::Constant constant{terms_[id].type, {}};
      copy_range(terms_[id].constant.bytes(), constant.bytes.begin());
      const std::size_t index =
          std::ranges::find(program.constants, constant) - program.constants.begin();
      if (index == program.constants.size()) program.constants.push_back(constant);
      slots[id] = program.first_constant() + index;
    }
    program.slots = program.first_constant() + program.constants.size();
    std::vector<std::size_t> free_registers;
    for (Id id = 0; id <= result_; ++id) {
      const Term& term = terms_[id];
      if (!term.instruction || (id != result_ && reads_left[id] == 0)) continue;
      if (id != result_) {
        if (free_registers.empty()) free_registers.push_back(program.slots++);
        slots[id] = free_registers.back();
        free_registers.pop_back();
      }
      Program::Instruction& instruction = program.instructions.emplace_back(*term.instruction);
      instruction.result = static_cast<std::uint8_t>(slots[id]);
      for (std::size_t i = 0; i < term.operands.size(); ++i) {
        const Id operand = term.operands[i];
        instruction.operands[i] = static_cast<std::uint8_t>(slots[operand]);
        if (--reads_left[operand] == 0 && terms_[operand].instruction)
          free_registers.push_back(slots[operand]);
      }
    }
    if (program.inputs.size() > Program::kMaxInputs || program.slots > Program::kMaxSlots)
      return std::nullopt;
    return result;
  }

 private:
  using Id = std::size_t;

  /// An input, a constant, or the result of an instruction.
  struct Term {
    DataType type;
    Value* input = nullptr;
    Tensor constant = {};
    std::optional<Program::Instruction> instruction = {};
    std::array<Id, 3> operands = {};
  };

  Id add_term(Term term) {
    terms_.push_back(std::move(term));
    return terms_.size() - 1;
  }

  Id term_of(Value* value) {
    const auto known = std::ranges::find_if(
        values_, [&](const auto& each) { return is_same(*each.first, *value); });
    if (known != values_.end()) return known->second;
    const bool is_number = value->is_constant() && value->data.size() == 1;
    const Id id =
        add_term(is_number ? Term{value->type, nullptr, value->data} : Term{value->type, value});
    values_.emplace_back(value, id);
    return id;
  }

  Id number(double value, DataType type) {
    return cast(add_term({DataType::Float64, nullptr, Tensor::from<double>({}, {value})}), type);
  }

  Id emit(const Operation& operation, DataType result_type, const std::vector<Id>& operands) {
    Term term{result_type};
    term.instruction = {operation, terms_[operands.back()].type, result_type};
    term.operands.fill(operands[0]);
    std::ranges::copy(operands, term.operands.begin());
    return add_term(std::move(term));
  }

  Id cast(Id id, DataType to) {
    const DataType from = terms_[id].type;
    if (from == to) return id;
    if (terms_[id].constant) {
      Tensor converted(to, {});
      convert(terms_[id].constant, converted);
      return add_term({to, nullptr, converted});
    }
    if ((is_half(from) || is_half(to)) && from != DataType::Float32 && to != DataType::Float32) {
      id = emit({Function::Cast}, DataType::Float32, {id});
    }
    return emit({Function::Cast}, to, {id});
  }

  std::optional<double> number_in(Id id) const {
    const Tensor& constant = terms_[id].constant;
    return constant ? std::optional(scalar<double>(constant)) : std::nullopt;
  }

  std::optional<Id> power(Id base, Id exponent) {
    const DataType own = terms_[base].type;
    const DataType other = terms_[exponent].type;
    const std::optional<double> known = number_in(exponent);
    DataType type = is_half(own) ? DataType::Float32 : own;
    const bool stays_exact = is_float(own) && known && number_in(cast(exponent, type)) == known;
    if (other != own && (is_float(own) || is_float(other)) && !stays_exact)
      type = DataType::Float64;
    base = cast(base, type);
    if (known == 2 || known == 3) {
      const Id square = emit({Function::Mul}, type, {base, base});
      return known == 2 ? square : emit({Function::Mul}, type, {square, base});
    }
    if (!is_float(type)) return std::nullopt;
    return emit({Function::Pow}, type, {base, cast(exponent, type)});
  }

  /// The result, in the type that it is computed in.
  std::optional<Id> apply(const Elementwise& op, const Node& node) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const Function function = op.operation.function;
    if (node.inputs.size() != operand_count(function)) return std::nullopt;
    std::vector<Id> operands;
    for (Value* input : node.inputs) {
      operands.push_back(input != nullptr ? term_of(input)
                                          : number(operands.size() == 1 ? -kInfinity : kInfinity,
                                                   node.inputs[0]->type));
    }
    if (op.swaps()) std::swap(operands[0], operands[1]);
    DataType type = terms_[operands.back()].type;
    if (function == Function::Pow) return power(operands[0], operands[1]);
    if (function == Function::Where) return emit(op.operation, type, operands);
    if (is_half(type)) type = DataType::Float32;
    if (is_integer(type)) {
      if (function == Function::Clamp)
        return emit({Function::Max}, type, {operands[0], number(0, type)});
      if (function == Function::Erf || function == Function::Shrink) type = DataType::Float64;
    }
    for (Id& operand : operands) operand = cast(operand, type);
    return emit(op.operation, is_predicate(function) ? DataType::Bool : type, operands);
  }

  /// How often the instructions that lead to the result read each term.
  std::vector<std::size_t> count_reads() const {
    std::vector<std::size_t> reads(terms_.size());
    for (Id id = result_ + 1; id-- > 0;) {
      if (!terms_[id].instruction || (id != result_ && reads[id] == 0)) continue;
      for (const Id operand : terms_[id].operands) ++reads[operand];
    }
    return reads;
  }

  std::vector<Term> terms_;
  std::vector<std::pair<const Value*, Id>> values_;
  Id result_ = 0;
};

}  // namespace

std::optional<Translation> translate(std::span<const Node* const> nodes, Value* first) {
  Translator translator(first);
  for (const Node* node : nodes) {
    if (!translator.add(*node)) return std::nullopt;
  }
  return std::move(translator).finish();
}

std::optional<Translation> translate(const Node& node) {
  if (const auto* fused = node.as<FusedElementwise>())
    return Translation{fused->program, node.inputs};
  return translate(std::array{&node});
}

}  // namespace ferrule::ops
