#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>

#include "base/function.h"
#include "ferrule/options.h"
#include "gpu/driver.h"
#include "graph/graph.h"
#include "runtime/kernel.h"

// The host's side of the GPU kernels. kernels/README.md describes the other side.
namespace ferrule::gpu {

using runtime::Call;
using runtime::InputViews;
using runtime::KernelPtr;
using runtime::Operand;
using uint = std::uint32_t;

#include "gpu/kernels/common.params"

/// What a kernel is made with. For one load.
class Lowering {
 public:
  virtual const Driver& driver() const = 0;
  virtual Precision precision() const = 0;

  /// Weights on the device, aligned to 256 bytes, for as long as the result lives. `fill` gets
  /// `bytes` zeros to write them over, and is not called if this load has packed `source` in the
  /// same `form` before. A null `source` shares with nothing.
  virtual Argument pack(const Value* source, std::string_view form, std::size_t bytes,
                        const std::function<void(std::span<std::byte>)>& fill) = 0;

 protected:
  ~Lowering() = default;
};

/// Takes down one step's launches. It puts barriers between those whose arguments overlap.
class Encoder {
 public:
  using Arguments = std::initializer_list<Argument>;

  virtual const Driver& driver() const = 0;

  /// An operand of the call. Index 0 is its element whose indices are all zero, so a kernel needs
  /// its strides and not its offset. One that is omitted or empty gives `Argument{}`, which may be
  /// passed for any buffer that the launch does not touch.
  virtual Argument input(std::size_t index) = 0;
  virtual Argument output(std::size_t index) = 0;

  /// Uninitialised memory, aligned to 256 bytes, that lasts until the step ends.
  virtual Argument scratch(std::size_t bytes) = 0;

  /// A small input that depends on sizes, aligned to 256 bytes. Every run uploads it again.
  virtual Argument table(std::span<const std::byte> bytes) = 0;

  /// An output in which a kernel stores a nonzero word at index 0 if it meets data that it cannot
  /// take, such as an index out of range. The segment then runs again with the plain kernel for
  /// such steps, and gives its error or its result. Not for a kernel that packs an input.
  virtual Argument fault() = 0;

  /// The inputs fill the first slots and the outputs the next. No launch is made if a count of
  /// groups is 0. Throws Unsupported past the device's limits, or for 2 GiB in one argument.
  /// If the parameters have a member `halves`, it gets a bit for each slot that holds float16.
  template <class Parameters>
  void launch(std::string_view variant, Arguments inputs, Arguments outputs, Parameters parameters,
              std::array<int64_t, 3> groups) {
    static_assert(std::is_trivially_copyable_v<Parameters> && alignof(Parameters) == 4 &&
                  sizeof(Parameters) <= kMaxParameterBytes);
    if constexpr (requires { parameters.halves; }) {
      parameters.halves = half_slots(inputs) | (half_slots(outputs) << inputs.size());
    }
    add_launch(variant, inputs, outputs, std::as_bytes(std::span(&parameters, 1)), groups);
  }

 protected:
  ~Encoder() = default;

 private:
  static int half_slots(Arguments arguments);

  virtual void add_launch(std::string_view variant, Arguments inputs, Arguments outputs,
                          std::span<const std::byte> parameters, std::array<int64_t, 3> groups) = 0;
};

/// Whether a kernel can have a float32 input stored as float16.
enum class Halves : std::uint8_t {
  Refused,
  Accepted,
  Wanted,        ///< It rounds them so anyway.
  Forwarded,     ///< It only selects or blends them, so it wants them if its output is wanted so.
  Copied,        ///< It moves their bits, so its output has the same type.
  IfOutputIsSo,  ///< It may magnify their error, which only a rounded output can hide.
};

/// A kernel that runs on the device. It agrees on layouts as any other does.
class Kernel : public runtime::Kernel {
 public:
  /// Called when a run binds, not for every run, and perhaps more than once. Only the inputs that
  /// decide shapes have a `buffer`. It may throw Unsupported for sizes that it cannot take: the
  /// step then runs on the host, or fails with that error if the kernel has packed an input.
  virtual void encode(const Call& call, Encoder& encoder) const = 0;

  /// Its operands then have the type Float16, where the graph has Float32.
  virtual Halves reads_halves(std::size_t /*input*/) const { return Halves::Refused; }
  virtual bool writes_halves() const { return false; }

  bool is_remote() const final { return true; }

  /// A GPU's stream calls `encode` instead.
  void run(const Call& call, runtime::Stream& stream) const final;
};

/// A size, a stride or an offset as kernels take it. Throws Unsupported if it does not fit.
int to_int(int64_t value);

/// For `quotient`. Sizes below 1 count as 1.
Divisor to_divisor(int64_t value);

OperationParameters to_parameters(const Operation& operation);

/// At least `count` groups, for a kernel that numbers them with `flat_group()` and ignores the
/// rest.
std::array<int64_t, 3> flat_groups(int64_t count);

}  // namespace ferrule::gpu
