#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/device.h"
#include "gpu/gate.h"
#include "gpu/platform.h"
#include "runtime/device.h"

namespace ferrule::session {

/// The best comes first.
inline constexpr auto kGpuPlatforms = std::to_array<std::string_view>({"cuda", "vulkan"});

/// The GPUs of the process. A platform is loaded when it is first asked about. A card stays open
/// until it is lost or the process exits, since opening it and compiling its kernels is slow. For
/// any number of threads.
class Gpus {
 public:
  /// `arm` is called whenever a vendor's library may have registered exit handlers.
  explicit Gpus(void (*arm)()) : arm_(arm) {}

  /// Each card of a platform, or else one entry that says why there is none.
  std::vector<DeviceStatus> survey(std::string_view platform);

  /// The card with that number, or the first that can be used. Throws DeviceUnavailable with the
  /// cause. `host` runs what the card cannot.
  std::shared_ptr<const runtime::Device> open(std::string_view platform,
                                              std::optional<std::size_t> number,
                                              std::shared_ptr<const runtime::Device> host);

  /// The number of the card that is current on this thread, if the platform is there and has one.
  std::optional<std::size_t> current(std::string_view platform);

  /// For the exit hook.
  void close() noexcept;

 private:
  struct Slot {
    gpu::Card card;
    std::shared_ptr<gpu::Driver> driver;
    std::weak_ptr<const runtime::Device> device;  ///< Weak, since it holds the CPU's threads.
  };

  struct Loaded {
    std::unique_ptr<gpu::Platform> platform;
    std::vector<Slot> slots;
    std::string problem;  ///< Why there are no slots.
  };

  gpu::Gate::Pass enter() const;

  /// The caller has a pass and the lock. Throws DeviceUnavailable if there is no card.
  Loaded& load(std::string_view platform);

  void (*const arm_)();
  gpu::Gate gate_;
  std::mutex mutex_;
  std::array<Loaded, kGpuPlatforms.size()> loaded_;
  std::vector<std::weak_ptr<gpu::Driver>> drivers_;  ///< The lost ones too.
};

}  // namespace ferrule::session
