// A decoder's cache. The host checks the lengths and works out the writes, once for all layers.
#include "ops/products/cache.h"

#include <algorithm>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"

namespace ferrule::gpu {

#include "gpu/kernels/append.params"

namespace {

class AppendKernel final : public Kernel {
 public:
  std::string_view name() const override { return "append"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    const bool has_rows = input == kUpdate && view.strides.back() == 1;
    return has_rows ? std::nullopt : Kernel::needs_copy(input, view);
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Argument past = encoder.input(kPast);
    const Argument present = encoder.output(0);
    const bool is_in_place =
        past.memory != nullptr && past.memory == present.memory && past.origin == present.origin;
    const bool slides = call.outputs.size() > 1;
    // A segment that meets a fault runs again, and would move the old rows twice.
    if (is_in_place && slides)
      invalid("a GPU cannot update a sliding cache in place, so give its output other memory");
    fill(call, 0, is_in_place, encoder);
    if (slides) fill(call, 1, false, encoder);
  }

 private:
  enum Input : std::uint8_t { kPast, kUpdate, kWrites };

  static void fill(const Call& call, std::size_t output, bool is_in_place, Encoder& encoder) {
    const Operand& y = call.outputs[output];
    if (element_count(y.shape) == 0) return;
    const Operand& update = call.inputs[kUpdate];
    const auto units = static_cast<int64_t>(element_size(y.type) / 2);
    const int64_t row = y.shape[3] * units;
    const int64_t past_rows = call.inputs[kPast] ? call.inputs[kPast].shape[2] : 0;
    const auto stride = [&](std::size_t axis) { return step_along(update, axis) * units; };
    const Argument past = is_in_place ? Argument{} : encoder.input(kPast);
    const Argument added = encoder.input(kUpdate);
    const Argument to = encoder.output(output);
    const auto offsets = static_cast<int64_t>((past.origin | added.origin | to.origin) / 2) | row |
                         stride(0) | stride(1) | stride(2);
    int64_t step = offsets % 2 == 0 ? 2 : 1;
    if (offsets % 8 == 0) step = 8;

    const int64_t heads = y.shape[1];
    // A step without new rows still has its lengths checked.
    const int64_t rows = is_in_place ? std::max<int64_t>(update.shape[2], 1) : y.shape[2];
    const Axes axes({y.shape[0], heads, rows, row / step},
                    {{heads * y.shape[2] * row, y.shape[2] * row, row, step},
                     {heads * past_rows * row, past_rows * row, 0, step},
                     {stride(0), stride(1), 0, step},
                     position_along(0, 4),
                     position_along(2, 4)});
    const AppendParameters p{.walk = axes.walk(),
                             .units = to_int(step),
                             .past_rows = to_int(past_rows),
                             .update_rows = to_int(update.shape[2]),
                             .capacity = to_int(y.shape[2]),
                             .row_stride = to_int(row),
                             .update_stride = to_int(stride(2)),
                             .is_in_place = is_in_place,
                             .rows_back = output == 0 ? 0 : to_int(y.shape[2])};
    encoder.launch("append", {past, added, encoder.input(kWrites)}, {to, encoder.fault()}, p,
                   axes.groups());
  }
};

}  // namespace

KernelPtr lower_cache(const Node& node, Lowering& /*lowering*/) {
  return ops::writes_input(*node.op) ? std::make_unique<AppendKernel>() : nullptr;
}

}  // namespace ferrule::gpu
