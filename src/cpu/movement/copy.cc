// Copies between layouts.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/quantized/quantized.h"
#include "cpu/rows.h"
#include "cpu/simd/moves.h"

namespace ferrule::cpu {
namespace {

/// The longest axis along which elements are consecutive, if there is one of at least four.
std::optional<std::size_t> consecutive_axis(const Strided& view) {
  std::optional<std::size_t> best;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 1 && view.shape[axis] >= (best ? view.shape[*best] : 4)) best = axis;
  }
  return best;
}

/// Where the source is consecutive along `axis` and the destination along the walk's rows.
template <class T>
bool transpose(const Operand& from, const Operand& to, Stream& stream,
               void (*routine)(int64_t, int64_t, simd::Rows<const T>, simd::Rows<T>)) {
  const std::optional<std::size_t> axis = consecutive_axis(from);
  if (!axis || to.strides[*axis] == 1) return false;
  const RowWalk walk({line_starts(to, *axis), line_starts(from, *axis)});
  if (walk.step(0) != 1) return false;
  if (sizeof(T) == 1 && std::min(walk.length(), from.shape[*axis]) < 16) return false;
  const int64_t columns = from.shape[*axis];
  if (walk.rows() * walk.length() >= columns) {
    for_each_run(stream, walk, columns, [&](RowWalk::Offsets at, int64_t rows) {
      routine(rows, columns, {from.elements<T>() + at[1], walk.step(1)},
              {to.elements<T>() + at[0], to.strides[*axis]});
    });
    return true;
  }
  stream.for_stretches(columns, walk.rows() * walk.length(), [&](int64_t begin, int64_t end) {
    walk.for_each([&](RowWalk::Offsets at) {
      const simd::Rows<T> sink{to.elements<T>() + at[0], to.strides[*axis]};
      routine(walk.length(), end - begin, {from.elements<T>() + at[1] + begin, walk.step(1)},
              sink.from(begin));
    });
  });
  return true;
}

/// Where both are consecutive along the last axis, and for no more than that short stretch.
bool copy_in_short_rows(const Operand& from, const Operand& to, Stream& stream) {
  if (from.rank() < 2) return false;
  const std::size_t last = from.rank() - 1;
  const int64_t length = from.shape[last];
  if (length < 16 || length > kShortRow || from.strides[last] != 1 || to.strides[last] != 1) {
    return false;
  }
  const RowWalk walk({line_starts(to, last), line_starts(from, last)});
  if (walk.step(0) == length && walk.step(1) == length) return false;
  for_each_run(stream, walk, length, [&](RowWalk::Offsets at, int64_t rows) {
    copy_short_rows(rows, length, {from.elements<float>() + at[1], walk.step(1)},
                    {to.elements<float>() + at[0], walk.step(0)});
  });
  return true;
}

class CopyKernel final : public Kernel {
 public:
  std::string_view name() const override { return "copy"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    copy(stream, call.inputs[0], call.outputs[0]);
  }
};

}  // namespace

void copy(Stream& stream, const Operand& from, const Operand& to) {
  if (element_size(from.type) == 1) {
    if (!transpose(from, to, stream, stream.simd.transpose_bytes)) copy_bytes(stream, from, to);
    return;
  }
  if (from.type != DataType::Float32) {
    copy_strided(element_size(from.type), from.buffer, from, to.buffer, to);
    return;
  }
  if (transpose(from, to, stream, stream.simd.moves.transpose) ||
      copy_in_short_rows(from, to, stream))
    return;
  const RowWalk walk = long_rows({to, from});
  const int64_t to_step = walk.step(0);
  const int64_t from_step = walk.step(1);
  for_each_run(stream, walk, 1, [&](RowWalk::Offsets at, int64_t length) {
    const float* source = from.elements<float>() + at[1];
    float* sink = to.elements<float>() + at[0];
    if (to_step == 1 && from_step == 1) {
      std::copy_n(source, length, sink);
    } else {
      for (int64_t i = 0; i < length; ++i) sink[i * to_step] = source[i * from_step];
    }
  });
}

KernelPtr make_copier() { return std::make_unique<CopyKernel>(); }

}  // namespace ferrule::cpu
