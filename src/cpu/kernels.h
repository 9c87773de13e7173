#pragma once

#include <optional>

#include "base/float_mode.h"
#include "cpu/stream.h"
#include "graph/graph.h"
#include "runtime/kernel.h"

// The tuned kernels, a folder for each family.
namespace ferrule::cpu {

using runtime::Call;
using runtime::InputViews;
using runtime::KernelPtr;
using runtime::Operand;

class Kernel : public runtime::Kernel {
 public:
  void run(const Call& call, runtime::Stream& stream) const final {
    compute(call, static_cast<Stream&>(stream));
  }

 private:
  virtual void compute(const Call& call, Stream& stream) const = 0;
};

/// Takes denormals as zero while it lives. Convolutions and products hold one, since denormals make
/// their multiply-add loops a hundred times slower on some processors. No other kernel may.
struct DenormalsFlushed : FloatModeScope {
  DenormalsFlushed() : FloatModeScope(flushing_float_mode()) {}
};

/// Whether neighbours along an axis are neighbours in memory.
inline bool is_consecutive(const Strided& view, std::size_t axis) {
  return view.shape[axis] <= 1 || view.strides[axis] == 1;
}

/// `needs_copy` for an input that is read a row of its last axis at a time.
inline std::optional<AxisOrder> needs_rows(const Strided& view) {
  if (view.rank() == 0 || is_consecutive(view, view.rank() - 1)) return std::nullopt;
  return row_major(view.rank());
}

/// Where each line along `axis` starts: the view with that axis cut to its first position.
inline Strided line_starts(const Strided& view, std::size_t axis) {
  return view.sliced(axis, 0, 1);
}

/// What a kernel is made with.
struct Lowering {
  Stream& stream;  ///< For packing weights.
  bool winograd;
  runtime::PackedWeights& packed;
  bool allows_shorts;
  bool is_fast;  ///< Whether the session allows more rounding than the model does.
};

/// The tuned kernel for a node, or null. Each family has a `lower_*` function in kernels.cc.
KernelPtr lower(const Node& node, const Lowering& lowering);

/// Copies between two arrangements of one shape, of any type.
void copy(Stream& stream, const Operand& from, const Operand& to);

KernelPtr make_copier();

}  // namespace ferrule::cpu
