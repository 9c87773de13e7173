#pragma once

#include <cstdint>

namespace ferrule {

/// A thread's floating-point mode, as the processor's control register has it.
using FloatMode = std::uint64_t;

/// Both round to nearest and never trap. The second also takes denormals as zero.
FloatMode standard_float_mode();
FloatMode flushing_float_mode();

FloatMode current_float_mode();

/// Sets the calling thread's mode, and returns the one that it had.
FloatMode exchange_float_mode(FloatMode mode);

/// Holds the calling thread in a mode, so that no result depends on what the host has set.
class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode) : outer_(exchange_float_mode(mode)) {}
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
  ~FloatModeScope() { exchange_float_mode(outer_); }

  FloatMode outer() const { return outer_; }

 private:
  FloatMode outer_;
};

}  // namespace ferrule
