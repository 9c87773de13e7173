#include "gpu/kernel.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/errors.h"

namespace ferrule::gpu {

void Kernel::run(const Call& /*call*/, runtime::Stream& /*stream*/) const {
  fail(ErrorCode::Failed, "the GPU kernel \"{}\" cannot run on the host", name());
}

int Encoder::half_slots(Arguments arguments) {
  int bits = 0;
  for (int slot = 0; const Argument& argument : arguments) bits |= int{argument.is_half} << slot++;
  return bits;
}

int to_int(int64_t value) {
  // The margin lets a kernel round a size up to its tiles.
  constexpr int64_t kMost = std::numeric_limits<int>::max() - (1 << 24);
  if (value > kMost || value < -kMost) {
    unsupported("a GPU kernel takes sizes of up to {}, got {}", kMost, value);
  }
  return static_cast<int>(value);
}

Divisor to_divisor(int64_t value) {
  const int size = to_int(std::max<int64_t>(value, 1));
  const auto divisor = static_cast<std::uint64_t>(size);
  const auto shift = static_cast<uint>(std::bit_width(divisor - 1));
  const std::uint64_t excess = (std::uint64_t{1} << shift) - divisor;
  return {size, static_cast<uint>(((excess << 32) / divisor) + 1), shift};
}

OperationParameters to_parameters(const Operation& operation) {
  return {static_cast<int>(operation.function), operation.alpha, operation.beta};
}

std::array<int64_t, 3> flat_groups(int64_t count) {
  constexpr int64_t kRow = 65535;
  const int64_t rows = std::max<int64_t>(ceil_divide(count, kRow), 1);
  return {ceil_divide(count, rows), rows, 1};
}

}  // namespace ferrule::gpu
