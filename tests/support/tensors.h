#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/tensor.h"

namespace ferrule::testing {

/// Seeded sizes and tensors for property tests.
class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  std::int64_t integer(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(engine_);
  }

  bool flip() { return integer(0, 1) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  Tensor floats(Shape shape, float low = -1, float high = 1) {
    Tensor tensor = Tensor::uninitialized(DataType::Float32, std::move(shape));
    std::uniform_real_distribution<float> distribution(low, high);
    for (float& value : tensor.data<float>()) value = distribution(engine_);
    return tensor;
  }

 private:
  std::mt19937 engine_;
};

template <class T>
std::vector<T> values(const Tensor& tensor) {
  return {tensor.data<T>().begin(), tensor.data<T>().end()};
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape() && std::ranges::equal(a.bytes(), b.bytes());
}

/// Floats may differ by `tolerance` times the largest expected magnitude, or times 1 if that is
/// larger. NaNs and infinities must agree, and other types must be equal.
inline ::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                           float tolerance = 1e-5F) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << "got " << type_name(actual.type()) << ::testing::PrintToString(actual.shape())
           << ", expected " << type_name(expected.type())
           << ::testing::PrintToString(expected.shape());
  }
  if (actual.type() != DataType::Float32) {
    return ::testing::AssertionResult(same_bits(actual, expected)) << "the elements differ";
  }
  const auto got = actual.data<float>();
  const auto want = expected.data<float>();
  float scale = 1;
  for (const float value : want) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  for (std::size_t i = 0; i < want.size(); ++i) {
    const bool agrees = got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i])) ||
                        std::abs(got[i] - want[i]) <= tolerance * scale;
    if (!agrees) {
      return ::testing::AssertionFailure()
             << "element " << i << " of " << ::testing::PrintToString(actual.shape()) << " is "
             << got[i] << ", expected " << want[i];
    }
  }
  return ::testing::AssertionSuccess();
}

/// Matches a callable that throws an Error of this kind whose message contains `text`.
inline auto fails_with(ErrorCode code, const std::string& text) {
  return ::testing::Throws<Error>(
      ::testing::AllOf(::testing::Property(&Error::code, code),
                       ::testing::Property(&Error::what, ::testing::HasSubstr(text))));
}

}  // namespace ferrule::testing
