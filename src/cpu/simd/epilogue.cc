// What follows a product, on rows that are still in the cache.
#include <algorithm>
#include <utility>

#include "cpu/simd/elementwise.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/epilogue.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/instructions-inl.h"
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Where a line of vectors starts in each operand, or how far apart its vectors are.
struct Line {
  int64_t in;
  int64_t out;
  int64_t residual;
};

template <Function kFunction>
HWY_FLATTEN void map_rows(int64_t rows, int64_t columns, Source in, Sink out,
                          const Source& residual, const Activation& activation) {
  const Vector alpha = splat(activation.alpha);
  const Vector beta = splat(activation.beta);
  const Source added = residual;  // A copy, which no store can change.
  const auto map = [&](const float* from, const float* addend, float* to, int64_t n) HWY_ATTR {
    const Vector y = activation_of<kFunction>(load(from, n), alpha, beta);
    store(added.data != nullptr ? y + load(addend, n) : y, to, n);
  };
  const auto map_line = [&](int64_t count, int64_t row, int64_t column, Line step,
                            int64_t n) HWY_ATTR {
    const float* from = in[row] + column;
    const float* addend = added.data != nullptr ? added[row] + column : from;
    for (float* to = out[row] + column; count > 0; --count, to += step.out) {
      map(from, addend, to, n);
      from += step.in;
      addend += step.residual;
    }
  };
  // Short rows are taken down their columns, a band at a time, so that the inner loop is long.
  constexpr int64_t kBand = 48;
  const int64_t whole = columns - (columns % kLanes);
  const Line down{in.stride, out.stride, added.stride};
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t count = std::min(kBand, rows - top);
    if (whole > count * kLanes || whole > 8 * kLanes) {
      for (int64_t r = top; r < top + count; ++r) {
        map_line(whole / kLanes, r, 0, {kLanes, kLanes, kLanes}, kLanes);
      }
    } else {
      for (int64_t c = 0; c < whole; c += kLanes) map_line(count, top, c, down, kLanes);
    }
    if (whole < columns) map_line(count, top, whole, down, columns - whole);
  }
}

template <std::size_t... kIndex>
constexpr auto maps_of(std::index_sequence<kIndex...> /*functions*/) {
  return std::array{&map_rows<static_cast<Function>(kIndex)>...};
}

/// By function.
constexpr auto kMaps =
    maps_of(std::make_index_sequence<static_cast<std::size_t>(Function::GeluTanh) + 1>());

/// `out = activation(in) + residual`.
HWY_INLINE void activate(int64_t rows, int64_t columns, Source in, const Activation& activation,
                         const Source& residual, Sink out) {
  kMaps[static_cast<std::size_t>(activation.function)](rows, columns, in, out, residual,
                                                       activation);
}

void apply_activations(int64_t rows, int64_t columns, Source in, const Epilogue& epilogue,
                       Sink out) {
  activate(rows, columns, in, epilogue.before, epilogue.residual, out);
  if (epilogue.after.function == Function::Identity) return;
  activate(rows, columns, {out.data, out.stride}, epilogue.after, {}, out);
}

Slot slot_of(Source rows) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a program only reads its inputs.
  return {reinterpret_cast<std::byte*>(const_cast<float*>(rows.data)),
          rows.stride * int64_t{sizeof(float)}, 1};
}

/// A few rows at a time. Those that are too narrow for the program are widened in its registers.
HWY_NOINLINE void apply_with_program(int64_t rows, int64_t columns, Source in,
                                     const Epilogue& epilogue, Sink out) {
  constexpr int64_t kCapacity = 768;
  constexpr int64_t kWidest = 256;
  const Program& program = *epilogue.program;
  const int64_t least = least_columns(program);
  const int64_t pitch = (std::clamp(columns, least, kWidest) + kLanes - 1) / kLanes * kLanes;
  const int64_t band = kCapacity / pitch;
  HWY_ALIGN float memory[Program::kMaxEpilogueSlots][kCapacity];
  Slots slots;
  for (std::size_t i = 0; i < program.slots; ++i) slots[i] = slot_of({memory[i], pitch});
  fill_constants(program, slots);
  for (int64_t row = 0; row < rows; row += band) {
    for (int64_t column = 0; column < columns; column += kWidest) {
      const int64_t height = std::min(band, rows - row);
      const int64_t length = std::min(kWidest, columns - column);
      const bool is_narrow = length < least;
      Epilogue part = epilogue.from(row, column);
      if (is_narrow) std::fill_n(memory[1], height * pitch, 1.0F);
      if (program.inputs.size() == 2) {
        Source other = std::exchange(part.residual, {});
        if (is_narrow) {
          std::fill_n(memory[2], height * pitch, 1.0F);
          activate(height, length, std::exchange(other, {memory[2], pitch}), {}, {},
                   {memory[2], pitch});
        }
        slots[2] = slot_of(other);
      }
      apply_activations(height, length, in.from(row, column), part, {memory[1], pitch});
      const Sink sink = out.from(row, column);
      slots[0] = slot_of(is_narrow ? Source{memory[0], pitch} : Source{sink.data, sink.stride});
      run_program(program, height, std::max(length, least), slots);
      if (is_narrow) activate(height, length, {memory[0], pitch}, {}, {}, sink);
    }
  }
}

}  // namespace

void apply_epilogue(int64_t rows, int64_t columns, Source in, const Epilogue& epilogue, Sink out) {
  if (epilogue.program == nullptr) return apply_activations(rows, columns, in, epilogue, out);
  if (rows > 0 && columns > 0) apply_with_program(rows, columns, in, epilogue, out);
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
