// The loops that carry out a program's instructions. Highway includes it once per instruction set.
#if defined(FERRULE_SIMD_INSTRUCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_INSTRUCTIONS_INL
#undef FERRULE_SIMD_INSTRUCTIONS_INL
#else
#define FERRULE_SIMD_INSTRUCTIONS_INL
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/simd/elementwise.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

/// One instruction's work.
struct Task {
  int64_t rows;
  int64_t columns;
  Slot a;
  Slot b;
  Slot c;
  Slot d;
  Slot out;
  Operation operation;
};

/// False if an integer is divided by zero.
using Loop = bool (*)(const Task& task);

/// The elements of a task at one position. Its first operand may have a type of its own.
template <class A, class In, class Out>
struct Cell {
  Cell(const Task& task, int64_t row)
      : a(start<A>(task.a, row)),
        b(start<In>(task.b, row)),
        c(start<In>(task.c, row)),
        d(start<In>(task.d, row)),
        out(start<Out>(task.out, row)) {}

  template <class T>
  static T* start(const Slot& slot, int64_t row) {
    return reinterpret_cast<T*>(slot.data + (row * slot.row_bytes));
  }

  void move_on(const Task& task, int64_t columns) {
    a += task.a.step * columns;
    b += task.b.step * columns;
    c += task.c.step * columns;
    d += task.d.step * columns;
    out += columns;
  }

  const A* a;
  const In* b;
  const In* c;
  const In* d;
  Out* out;
};

/// Calls `visit(cell)` for the vectors of a task. A row's last may overlap the one before it.
template <class A, class In, class Out, class D, class Visit>
HWY_INLINE void for_whole_vectors(D tag, const Task& shared, const Visit& visit) {
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(tag));
  const Task task = shared;  // A copy, which no store can change.
  for (int64_t row = 0; row < task.rows; ++row) {
    Cell<A, In, Out> at(task, row);
    const Out* const last = at.out + (task.columns - kStep);
    for (;;) {
      visit(at);
      at.move_on(task, kStep);
      if (HWY_LIKELY(at.out <= last)) continue;
      if (at.out == last + kStep) break;
      at.move_on(task, last - at.out);
    }
  }
}

/// Integers as others of any size, which keep the low bits.
template <class To, class V>
HWY_INLINE hn::Vec<To> resized(To to, V x) {
  using From = hn::TFromV<V>;
  constexpr std::size_t kSize = sizeof(hn::TFromD<To>);
  if constexpr (kSize == sizeof(From)) {
    return hn::BitCast(to, x);
  } else if constexpr (kSize < sizeof(From)) {
    const hn::RebindToUnsigned<hn::DFromV<V>> wide;
    return hn::BitCast(to, hn::TruncateTo(hn::RebindToUnsigned<To>(), hn::BitCast(wide, x)));
  } else if constexpr (hwy::IsSigned<From>()) {
    return hn::BitCast(to, hn::PromoteTo(hn::RebindToSigned<To>(), x));
  } else {
    return hn::BitCast(to, hn::PromoteTo(hn::RebindToUnsigned<To>(), x));
  }
}

/// Any byte but zero is true.
template <class D>
HWY_INLINE hn::Mask<D> load_bools(D tag, const std::uint8_t* bools) {
  const hn::RebindToUnsigned<D> wide;
  const auto flags = resized(wide, hn::LoadU(hn::Rebind<std::uint8_t, D>(), bools));
  return hn::RebindMask(tag, hn::Ne(flags, hn::Zero(wide)));
}

template <class D>
HWY_INLINE void store_bools(hn::Mask<D> mask, D /*tag*/, std::uint8_t* bools) {
  const hn::RebindToUnsigned<D> wide;
  const hn::Rebind<std::uint8_t, D> bytes;
  hn::StoreU(resized(bytes, hn::IfThenElseZero(hn::RebindMask(wide, mask), hn::Set(wide, 1))),
             bytes, bools);
}

/// Calls `action` with a zero of the type that holds such elements. Bools are bytes, and both kinds
/// of halves are 16-bit integers.
template <class Action>
HWY_INLINE Loop with_lane_type(DataType type, const Action& action) {
  // clang-format off
  switch (type) {
    case DataType::Float32: return action(float{});
    case DataType::Float64: return action(double{});
    case DataType::Int8: return action(std::int8_t{});
    case DataType::Int16: return action(std::int16_t{});
    case DataType::Int32: return action(std::int32_t{});
    case DataType::Int64: return action(std::int64_t{});
    case DataType::UInt8: case DataType::Bool: return action(std::uint8_t{});
    case DataType::UInt32: return action(std::uint32_t{});
    case DataType::UInt64: return action(std::uint64_t{});
    default: return action(std::uint16_t{});
  }
  // clang-format on
}

/// `Loops::of<function>()` for each function.
template <class Loops, std::size_t... kFunction>
constexpr std::array<Loop, kFunctionCount> table_of(std::index_sequence<kFunction...> /*all*/) {
  return {Loops::template of<static_cast<Function>(kFunction)>()...};
}

template <class Loops>
HWY_INLINE Loop look_up(Function function) {
  static constexpr auto kTable = table_of<Loops>(std::make_index_sequence<kFunctionCount>());
  return kTable[static_cast<std::size_t>(function)];
}

Loop arithmetic_loop(Function function, DataType type);  ///< Null for those of `function_loop`.
Loop function_loop(Function function, DataType type);    ///< For float32 and float64.
Loop cast_loop(DataType from, DataType to);

void fill_constants(const Program& program, Slots& slots);
bool run_program(const Program& program, int64_t rows, int64_t columns, const Slots& slots);

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
