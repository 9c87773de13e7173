#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/strided.h"

namespace ferrule::runtime {

class Stream;

/// A tensor as a kernel sees it. Its type is Undefined if the node omits it.
struct Operand : Strided {
  DataType type = DataType::Undefined;
  std::byte* buffer = nullptr;

  explicit operator bool() const { return type != DataType::Undefined; }

  /// The buffer, which offsets count from.
  template <class T>
  T* elements() const {
    return reinterpret_cast<T*>(buffer);
  }

  /// The element whose indices are all zero.
  template <class T>
  T* first() const {
    return elements<T>() + offset;
  }
};

/// The operands of one step. Outputs overlap neither each other nor an input, except as
/// `Op::updates_first_input` allows. Not all of them are empty.
struct Call {
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

/// Where a node's inputs lie; null where one is omitted.
using InputViews = std::span<const Strided* const>;

/// One way to compute one node on one device. Immutable: it keeps no scratch memory and no shape,
/// so any number of threads may run it at once, each on its own Stream.
///
/// Layouts are agreed when a run binds. By default a kernel reads and writes dense, row-major
/// tensors, and the runtime copies whatever lies otherwise.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual std::string_view name() const = 0;

  /// Whether it runs on a remote device.
  virtual bool is_remote() const { return false; }

  /// Whether it has its own copy of this constant input. It then counts as omitted.
  virtual bool has_packed(std::size_t /*input*/) const { return false; }

  /// Whether it reads any byte but zero as a true bool. Other kernels need 0 or 1.
  virtual bool takes_any_truth() const { return false; }

  /// None if it can read the input as it lies; otherwise the order of the dense copy that it needs.
  virtual std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& view) const {
    return view.is_dense() ? std::nullopt : std::optional(row_major(view.rank()));
  }

  /// The order in which an output should lie. The kernel must be able to write it densely so,
  /// however the inputs turn out to lie.
  virtual AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const {
    return row_major(output.size());
  }

  /// Whether it can write an output that lies in that order but may have gaps.
  virtual bool can_write(const Strided& view) const { return view.is_dense(); }

  virtual void run(const Call& call, Stream& stream) const = 0;

  /// Multiplications and additions by the textbook count, for profiles.
  virtual double flop(const Call& /*call*/) const { return 0; }
};

using KernelPtr = std::unique_ptr<const Kernel>;

}  // namespace ferrule::runtime
