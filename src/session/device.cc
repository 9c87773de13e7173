#include "ferrule/device.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "cpu/device.h"
#include "gpu/device.h"
#include "runtime/plain.h"
#include "session/boundary.h"
#include "session/devices.h"
#include "session/gpus.h"
#include "session/isolation/command.h"
#include "session/isolation/probe.h"
#include "session/process.h"

namespace ferrule {
namespace {

using session::DevicePtr;

/// Such as "vulkan" or "cuda:1".
DevicePtr open_gpu(std::string_view name) {
  try {
    const std::string_view platform = name.substr(0, name.find(':'));
    bool known = std::ranges::count(session::kGpuPlatforms, platform) != 0;
    std::optional<std::size_t> number;
    if (platform != name) {
      const char* end = name.data() + name.size();
      const auto parsed = std::from_chars(name.data() + platform.size() + 1, end, number.emplace());
      known = known && parsed.ec == std::errc() && parsed.ptr == end;
    }
    if (!known) {
      fail(ErrorCode::DeviceUnavailable,
           R"(expected "cpu", "reference", "auto", "cuda", "vulkan", )"
           R"(or a card's number after one of the last two, as in "cuda:1")");
    }
    return session::gpus().open(platform, number, session::shared_cpu());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::InvalidArgument) throw;  // A variable of the environment.
    fail(ErrorCode::DeviceUnavailable, R"(device "{}" is not available: {})", name, error.what());
  }
}

DevicePtr open_best() {
  for (const std::string_view platform : session::kGpuPlatforms) {
    try {
      return open_gpu(platform);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::DeviceUnavailable) throw;
    }
  }
  return session::shared_cpu();
}

std::vector<DeviceStatus> survey_gpus() {
  return session::at_boundary([] {
    std::vector<DeviceStatus> all;
    for (const std::string_view platform : session::kGpuPlatforms) {
      const auto survey =
          isolation::isolates_all() ? isolation::survey_in_worker : session::survey_here;
      for (DeviceStatus& gpu : survey(platform)) all.push_back(std::move(gpu));
    }
    return all;
  });
}

}  // namespace

DevicePtr session::open_here(std::string_view name) {
  if (name == "cpu") return shared_cpu();
  if (name == "reference") return runtime::reference_device();
  return name == "auto" ? open_best() : open_gpu(name);
}

DevicePtr session::open_isolated(std::string_view name) {
  return name == "cpu" || name == "reference" ? open_here(name) : isolation::open_in_worker(name);
}

std::vector<DeviceStatus> session::survey_here(std::string_view platform) {
  return gpus().survey(platform);
}

DevicePtr session::local_device(DevicePtr device) {
  return isolation::is_stand_in(*device) ? open_here(device->name()) : std::move(device);
}

Device::Device(std::shared_ptr<const runtime::Device> device) : device_(std::move(device)) {}

Device Device::cpu() { return Device(session::at_boundary(session::shared_cpu)); }

Device Device::cpu(int threads) {
  return Device(session::at_boundary([&] { return cpu::make_device(threads); }));
}

Device Device::reference() { return Device(session::at_boundary(runtime::reference_device)); }

Device Device::open(std::string_view name) {
  return Device(session::at_boundary([&] {
    return isolation::isolates_all() ? session::open_isolated(name) : session::open_here(name);
  }));
}

Device Device::current_cuda() {
  const auto number = session::at_boundary([] { return session::gpus().current("cuda"); });
  return open(number ? format("cuda:{}", *number) : "cuda");
}

std::vector<std::string> Device::available() {
  std::vector<std::string> names = {"cpu", "reference"};
  for (const DeviceStatus& gpu : survey_gpus()) {
    if (gpu.problem.empty()) names.push_back(gpu.name);
  }
  return names;
}

std::vector<DeviceStatus> Device::survey() {
  std::vector<DeviceStatus> all = {{"cpu", cpu().description()},
                                   {"reference", reference().description()}};
  for (DeviceStatus& gpu : survey_gpus()) all.push_back(std::move(gpu));
  return all;
}

std::string Device::name() const { return device_->name(); }

std::string Device::description() const { return device_->description(); }

void Device::synchronize() const {
  session::at_boundary([&] {
    if (const auto card = gpu::sharing_of(*device_)) card->wait_for_all();
  });
}

}  // namespace ferrule
