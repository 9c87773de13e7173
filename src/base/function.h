#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule {

/// What element-wise operators, their fused chains and the epilogues of products are made of.
enum class Function : std::uint8_t {
#define FERRULE_FUNCTION(name, number) name = (number),
#include "base/functions.inc"
#undef FERRULE_FUNCTION
};

inline constexpr std::size_t kFunctionCount = static_cast<std::size_t>(Function::Clip) + 1;

constexpr bool is_activation(Function function) { return function <= Function::GeluTanh; }

/// Whether it gives a bool for numbers.
constexpr bool is_predicate(Function function) {
  return function >= Function::IsNaN && function <= Function::LessOrEqual;
}

constexpr std::size_t operand_count(Function function) {
  return 1U + (function >= Function::Equal ? 1U : 0U) + (function >= Function::Where ? 1U : 0U);
}

/// A function with its parameters.
struct Operation {
  Function function = Function::Identity;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Operation&) const = default;
};

/// An operation whose function `is_activation`.
using Activation = Operation;

/// The definition of each function from one float to another, and of Pow, Mod and FMod.
double value_of(const Operation& operation, double x, double y = 0);

}  // namespace ferrule
