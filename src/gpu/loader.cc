#include "gpu/loader.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/spans.h"
#include "gpu/operators/kernels.h"
#include "gpu/storage.h"
#include "gpu/transfer.h"
#include "ops/products/fused.h"
#include "runtime/device.h"

namespace ferrule::gpu {
namespace {

/// Whether float16 holds each output's weights to 11 bits of the largest, as it does those that it
/// came with. A scale that was folded into them may have moved them out of its range.
bool fit_float16(const Tensor& weights, std::size_t output_axis) {
  const Shape& shape = weights.shape();
  if (weights.type() != DataType::Float32 || output_axis >= shape.size()) return false;
  struct Output {
    float largest = 0;
    bool underflows = false;
  };
  std::vector<Output> outputs(weights.size() != 0 ? shape[output_axis] : 0);
  const int64_t run = element_count(std::span(shape).subspan(output_axis + 1));
  const std::span<const float> all = weights.data<float>();
  for (auto next = all.begin(); next != all.end();) {
    for (Output& output : outputs) {
      for (int64_t i = 0; i < run; ++i) {
        const float size = std::abs(*next++);
        output.largest = std::max(output.largest, size);
        if (size < 0x1p-14F) output.underflows |= size * 0x1p24F != std::trunc(size * 0x1p24F);
      }
    }
  }
  return std::ranges::all_of(outputs, [](const Output& output) {
    return output.largest < 0x1p-14F ? !output.underflows : output.largest <= 65504;
  });
}

/// Whether the model lets the node's factors, if it has any, be rounded to float16.
bool has_half_factors(const Node& node, const runtime::DeviceOptions& options) {
  const auto* linear = node.as<ops::Linear>();
  const bool is_conv = node.as<ops::FusedConv>() || node.as<ops::Conv>();
  const bool is_layer = linear != nullptr || is_conv || node.as<ops::ConvTranspose>();
  if (!is_layer || !node.inputs[1]->is_constant()) return options.half_products;
  const bool outputs_lead = linear != nullptr ? linear->transposed : is_conv;
  return options.half_layers && fit_float16(node.inputs[1]->data, outputs_lead ? 0 : 1);
}

class WeightLoader final : public runtime::Loader, private Lowering {
 public:
  WeightLoader(Driver& driver, const runtime::DeviceOptions& options)
      : driver_(driver), options_(options) {}

  KernelPtr lower(const Node& node) override {
    precision_ = has_half_factors(node, options_) ? Precision::Float16 : options_.precision;
    return lower_node(node, *this);
  }

  runtime::Resident upload(const Tensor& constant) override {
    const std::span<const std::byte> bytes = constant.bytes();
    const Argument place =
        place_once(runtime::packed_key(constant, "as it is"), bytes.size(),
                   [&](std::span<std::byte> to) { copy_range(bytes, to.begin()); });
    return {place.memory, place.offset};
  }

  void choose_storage(runtime::Segment& segment) const override {
    segment.halves = find_halves(segment);
  }

  void finish() override {
    if (image_.empty()) return;
    if (!queue_) queue_ = driver_.open_queue();
    gpu::upload(driver_, *queue_, image_, {chunk_.memory, 0, image_.size()});
    image_.clear();
  }

 private:
  using Fill = std::function<void(std::span<std::byte>)>;

  const Driver& driver() const override { return driver_; }
  Precision precision() const override { return precision_; }

  Argument pack(const Value* source, std::string_view form, std::size_t bytes,
                const Fill& fill) override {
    if (bytes == 0) return {};
    return source != nullptr
               ? place_once(runtime::packed_key(source->data, std::string(form)), bytes, fill)
               : place(bytes, fill);
  }

  Argument place_once(const runtime::PackedKey& key, std::size_t bytes, const Fill& fill) {
    const auto found = placed_.find(key);
    return found != placed_.end() ? found->second : placed_[key] = place(bytes, fill);
  }

  Argument place(std::size_t bytes, const Fill& fill) {
    if (image_.size() + bytes > chunk_.bytes) start_chunk(bytes);
    const std::size_t offset = image_.size();
    image_.resize(offset + padded(bytes));
    fill(std::span(image_).subspan(offset, bytes));
    return {{chunk_.memory, offset, bytes}, offset};
  }

  /// Chunks grow with the model, so that a small one wastes little and a large one needs few.
  void start_chunk(std::size_t least) {
    constexpr std::size_t kSmallest = std::size_t{256} << 10;
    constexpr std::size_t kLargest = std::size_t{64} << 20;
    finish();
    const std::size_t usual = std::clamp(allocated_ / 2, kSmallest, kLargest);
    // A whole number of tensors like this one, since a model's layers are often of one size.
    const std::size_t bytes = std::max<std::size_t>(usual / padded(least), 1) * padded(least);
    chunk_ = {allocate_on(driver_, Memory::Kind::Device, bytes), 0, bytes};
    allocated_ += bytes;
    image_.reserve(bytes);
  }

  Driver& driver_;
  const runtime::DeviceOptions options_;
  Precision precision_ = Precision::Float32;  // Of the node that is being lowered.
  std::unique_ptr<Queue> queue_;
  std::map<runtime::PackedKey, Argument> placed_;
  Range chunk_;                   // The allocation that is being filled.
  std::vector<std::byte> image_;  // What it is to hold so far.
  std::size_t allocated_ = 0;
};

}  // namespace

std::shared_ptr<runtime::Loader> make_loader(Driver& driver,
                                             const runtime::DeviceOptions& options) {
  return std::make_shared<WeightLoader>(driver, options);
}

}  // namespace ferrule::gpu
