#include "ferrule/device.h"

#include <utility>

#include "base/errors.h"
#include "cpu/device.h"
#include "runtime/plain.h"
#include "session/boundary.h"
#include "session/process.h"

namespace ferrule {

Device::Device(std::shared_ptr<const runtime::Device> device) : device_(std::move(device)) {}

Device Device::cpu() { return Device(session::at_boundary(session::shared_cpu)); }

Device Device::cpu(int threads) {
  return Device(session::at_boundary([&] { return cpu::make_device(threads); }));
}

Device Device::reference() { return Device(session::at_boundary(runtime::reference_device)); }

Device Device::open(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "reference") return reference();
  fail(ErrorCode::DeviceUnavailable,
       R"(device "{}" is not available: this build of ferrule has "cpu" and "reference")", name);
}

std::vector<std::string> Device::available() { return {"cpu", "reference"}; }

std::string Device::name() const { return device_->name(); }

std::string Device::description() const { return device_->description(); }

}  // namespace ferrule
