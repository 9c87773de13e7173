#include "gpu/loader.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/spans.h"
#include "gpu/kernels.h"
#include "gpu/transfer.h"
#include "runtime/device.h"

namespace ferrule::gpu {
namespace {

class WeightLoader final : public runtime::Loader, private Lowering {
 public:
  WeightLoader(Driver& driver, Precision precision) : driver_(driver), precision_(precision) {}

  KernelPtr lower(const Node& node) override { return lower_node(node, *this); }

  runtime::Resident upload(const Tensor& constant) override {
    const std::span<const std::byte> bytes = constant.bytes();
    const Argument place =
        place_once(runtime::packed_key(constant, "as it is"), bytes.size(),
                   [&](std::span<std::byte> to) { copy_range(bytes, to.begin()); });
    return {place.memory, place.offset};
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
  const Precision precision_;
  std::unique_ptr<Queue> queue_;
  std::map<runtime::PackedKey, Argument> placed_;
  Range chunk_;                   // The allocation that is being filled.
  std::vector<std::byte> image_;  // What it is to hold so far.
  std::size_t allocated_ = 0;
};

}  // namespace

std::shared_ptr<runtime::Loader> make_loader(Driver& driver, Precision precision) {
  return std::make_shared<WeightLoader>(driver, precision);
}

}  // namespace ferrule::gpu
