// The newer way to choose a provider: list the devices, and register one of them.
#include <algorithm>
#include <iterator>

#include "ort/env.h"
#include "ort/memory.h"
#include "ort/options.h"
#include "ort/status.h"

namespace ferrule::ort {

/// It also stands for the interface's description of its hardware.
struct OrtEpDevice {
  using Pairs = std::unique_ptr<OrtKeyValuePairs, decltype(&ReleaseKeyValuePairs)>;

  explicit OrtEpDevice(const policy::Offer& offer)
      : offer(offer),
        metadata(make_pairs({{"device", offer.device}}), ReleaseKeyValuePairs),
        options(make_pairs(is_gpu() ? Entries{{"device_id", offer.id}} : Entries()),
                ReleaseKeyValuePairs) {
    if (is_gpu()) memory = memory_by_name(is_cuda() ? "Cuda" : "DML", std::stoi(offer.id));
    if (is_cuda()) host_memory = memory_by_name("CudaPinned", memory.id);
  }

  bool is_gpu() const { return !offer.id.empty(); }
  bool is_cuda() const { return offer.device.starts_with("cuda"); }

  policy::Offer offer;
  Pairs metadata;
  Pairs options;
  OrtMemoryInfo memory;
  OrtMemoryInfo host_memory;
};

struct DeviceList {
  DeviceList() {
    for (const policy::Offer& offer : policy::offers()) devices.emplace_back(offer);
    for (const OrtEpDevice& device : devices) pointers.push_back(&device);
  }

  std::vector<OrtEpDevice> devices;
  std::vector<const OrtEpDevice*> pointers;
};

void GetEpDevices(const OrtEnv& env, EpDevices& out, size_t& count) {
  const std::scoped_lock lock(env.mutex);
  if (!env.devices) env.devices = std::make_shared<DeviceList>();
  out = env.devices->pointers.data();
  count = env.devices->pointers.size();
}

void SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions& options, OrtEnv& /*env*/,
                                              EpDevices devices, size_t device_count, Names keys,
                                              Names values, size_t count) {
  if (device_count == 0) invalid("expected at least one device");
  const policy::Offer& offer = pointers_to("devices", devices, device_count)[0]->offer;
  std::vector<const char*> all_keys = {"device_id"};
  std::vector<const char*> all_values = {offer.id.c_str()};
  std::ranges::copy(array_of("keys", keys, count), std::back_inserter(all_keys));
  std::ranges::copy(array_of("values", values, count), std::back_inserter(all_values));
  SessionOptionsAppendExecutionProvider(options, offer.provider, all_keys.data(), all_values.data(),
                                        all_keys.size());
}

const char* EpDevice_EpName(const OrtEpDevice* device) noexcept {
  return device != nullptr ? device->offer.provider : "";
}

const char* EpDevice_EpVendor(const OrtEpDevice* /*device*/) noexcept { return "ferrule"; }

const OrtKeyValuePairs* EpDevice_EpMetadata(const OrtEpDevice* device) noexcept {
  return device != nullptr ? device->metadata.get() : nullptr;
}

const OrtKeyValuePairs* EpDevice_EpOptions(const OrtEpDevice* device) noexcept {
  return device != nullptr ? device->options.get() : nullptr;
}

const OrtMemoryInfo* EpDevice_MemoryInfo(const OrtEpDevice* device, MemoryAccess access) noexcept {
  if (device == nullptr) return nullptr;
  return access == MemoryAccess::Host ? &device->host_memory : &device->memory;
}

const OrtEpDevice* EpDevice_Device(const OrtEpDevice* device) noexcept { return device; }

DeviceKind HardwareDevice_Type(const OrtEpDevice* device) noexcept {
  return device != nullptr && device->is_gpu() ? DeviceKind::Gpu : DeviceKind::Cpu;
}

// Only a CUDA card's maker is known without opening it.

uint32_t HardwareDevice_VendorId(const OrtEpDevice* device) noexcept {
  return device != nullptr && device->is_cuda() ? kNvidia : 0;
}

const char* HardwareDevice_Vendor(const OrtEpDevice* device) noexcept {
  return device != nullptr && device->is_cuda() ? "NVIDIA" : "";
}

const OrtKeyValuePairs* HardwareDevice_Metadata(const OrtEpDevice* device) noexcept {
  return EpDevice_EpMetadata(device);
}

}  // namespace ferrule::ort
