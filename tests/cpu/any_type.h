#pragma once

#include <array>
#include <cstring>

#include "base/shape.h"
#include "cpu/trial.h"

// Trials of kernels that take any type, and must give the plain kernels' very bits.
namespace ferrule::testing {

/// Any bits, so floats hold NaN too. With `variety`, there are no more distinct elements than that,
/// and they include the extremes.
inline Tensor random_bits(Random& random, DataType type, const Shape& shape, int64_t variety = 0) {
  Tensor tensor = Tensor::uninitialized(type, shape);
  const std::span<std::byte> bytes = tensor.bytes();
  const std::size_t size = element_size(type);
  auto state = static_cast<std::uint64_t>(random.integer(0, INT32_MAX));
  const auto next = [&] { return (state = (state * 6364136223846793005U) + 1) >> 33; };
  if (variety == 0) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(next());
    return tensor;
  }
  constexpr auto kTops = std::to_array<std::uint16_t>(
      {0, 0x8000, 0x3F80, 0xBF80, 0x7F80, 0xFF80, 0x7C00, 0xFC00, 0x7FFF, 0xFFFF});
  const std::size_t top_size = std::min<std::size_t>(size, 2);
  const std::size_t first = next();
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const std::uint16_t top = kTops[(first + (next() % variety)) % kTops.size()];
    std::memset(&bytes[at], (top & 1) != 0 ? 0xFF : 0, size);
    std::memcpy(&bytes[at + size - top_size], reinterpret_cast<const char*>(&top) + 2 - top_size,
                top_size);
  }
  return tensor;
}

inline std::string scattered_bits(Trial& trial, DataType type, const Shape& shape,
                                  int64_t variety = 0) {
  return trial.scattered_from(
      shape, [&](const Shape& stored) { return random_bits(trial.random, type, stored, variety); });
}

/// Sizes on either side of the vectors' widths, and now and then enough for several threads.
inline Shape ragged_shape(Random& random, int64_t rank, int64_t most = 60'000) {
  Shape shape(rank);
  do {
    for (int64_t& size : shape)
      size = random.pick({1, 1, 2, 3, 4, 5, 8, 16, 17, 33, 70, 300, 1024, 9000});
  } while (element_count(std::span(shape).first(rank / 2)) > most ||
           element_count(std::span(shape).subspan(rank / 2)) > most || element_count(shape) > most);
  return shape;
}

inline void expect_same_bits(const Trial& trial, std::set<std::string>& kernels) {
  const std::vector<Tensor> expected = trial.plain_outputs();
  for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(same_bits(outputs[i], expected[i])) << "seed " << trial.seed << ", output " << i;
    }
  }
}

}  // namespace ferrule::testing
