#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace ferrule::ops {

/// Random numbers for one computation, from SplitMix64. They are not for cryptography.
/// A seed gives the same numbers on every platform: nothing here depends on the standard library's
/// distributions, or on how its mathematical functions round.
class Generator {
 public:
  /// Without a seed, the system gives one. Each run, and each turn within it, has its own numbers.
  explicit Generator(std::optional<std::uint64_t> seed, std::uint64_t run = 0,
                     std::uint64_t turn = 0);

  /// In [0, 1), and a multiple of 2 to the power of `-digits`.
  double uniform(int digits = 53) {
    const std::uint64_t kept = (next() >> (64 - digits)) << (53 - digits);
    return static_cast<double>(static_cast<std::int64_t>(kept)) * 0x1p-53;
  }

  /// Itself, as it would be after so many calls of `uniform`. Each thread can so start at its part.
  Generator after(std::int64_t draws) const {
    Generator later = *this;
    later.state_ += static_cast<std::uint64_t>(draws) * kIncrement;
    return later;
  }

  /// With mean 0 and variance 1.
  void fill_normal(std::span<double> values);

  /// Indices, each as likely as the exponential of its logit. The logits are overwritten. Throws
  /// unless the largest is finite and none is NaN. It calls `uniform` once for each index.
  void fill_categorical(std::span<double> logits, std::span<std::int64_t> indices);

 private:
  static constexpr std::uint64_t kIncrement = 0x9E3779B97F4A7C15;

  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  std::uint64_t next() { return mix(state_ += kIncrement); }
  double normal_at_edge(std::size_t layer, double x);

  std::uint64_t state_;
};

}  // namespace ferrule::ops
