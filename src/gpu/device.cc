#include "gpu/device.h"

#include <array>
#include <atomic>
#include <utility>

#include "base/format.h"
#include "gpu/loader.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/product_check.h"
#include "gpu/stream.h"

namespace ferrule::gpu {
namespace {

class GpuDevice final : public runtime::Device, public std::enable_shared_from_this<GpuDevice> {
 public:
  GpuDevice(std::shared_ptr<Driver> driver, std::shared_ptr<const runtime::Device> host)
      : driver(std::move(driver)), host_(std::move(host)) {}

  std::string name() const override { return driver->name(); }
  std::string description() const override { return driver->description(); }
  const runtime::Device& host() const override { return *host_; }

  std::optional<std::string> vet(runtime::DeviceOptions& options) const override {
    if (options.precision == Precision::Fast) options.precision = Precision::Float16;
    const char* faulty = faulty_tile(options.precision);
    if (*faulty == '\0' && (options.half_layers || options.half_products)) {
      faulty = faulty_tile(Precision::Float16);
    }
    if (*faulty == '\0') return std::nullopt;
    options.precision = Precision::Float32;
    options.half_layers = options.half_products = false;
    return format("the kernel {} fails its check on {}, so the model computes in float32", faulty,
                  description());
  }

  std::shared_ptr<runtime::Loader> open_loader(
      const runtime::DeviceOptions& options) const override {
    return make_loader(*driver, options);
  }

  KernelPtr lower(const Node& node, const runtime::DeviceOptions& options,
                  runtime::PackedWeights& packed) const override {
    return host_->lower(node, options, packed);
  }

  KernelPtr copier() const override { return make_copier(); }

  std::unique_ptr<runtime::Stream> open_stream(const runtime::DeviceOptions& options,
                                               runtime::MemoryBudget& budget) const override {
    return make_stream(*driver, *host_, options, budget);
  }

  const std::shared_ptr<Driver> driver;

 private:
  /// Loads that come together may each make the check, so that none waits for another.
  const char* faulty_tile(Precision precision) const {
    std::atomic<const char*>& faulty = faulty_tiles_.at(static_cast<std::size_t>(precision));
    if (faulty == nullptr) faulty = find_faulty_tile(shared_from_this(), *driver, precision);
    return faulty;
  }

  const std::shared_ptr<const runtime::Device> host_;
  mutable std::array<std::atomic<const char*>, 3>
      faulty_tiles_{};  // By precision; null if unchecked.
};

}  // namespace

std::shared_ptr<const runtime::Device> make_device(std::shared_ptr<Driver> driver,
                                                   std::shared_ptr<const runtime::Device> host) {
  return std::make_shared<GpuDevice>(std::move(driver), std::move(host));
}

std::shared_ptr<Driver> driver_of(const runtime::Device& device) {
  const auto* gpu = dynamic_cast<const GpuDevice*>(&device);
  return gpu != nullptr ? gpu->driver : nullptr;
}

std::shared_ptr<const Sharing> sharing_of(const runtime::Device& device) {
  return std::dynamic_pointer_cast<const Sharing>(driver_of(device));
}

}  // namespace ferrule::gpu
