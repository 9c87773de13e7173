#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/driver.h"

namespace ferrule::gpu {

/// A device that a platform lists.
struct Card {
  /// The best comes first.
  enum class Kind : std::uint8_t { Discrete, Integrated, Other, Software };

  std::string name;     ///< Such as "Radeon RX 7600".
  std::string details;  ///< For people: its driver, memory and features.
  Kind kind = Kind::Discrete;
  std::string problem;  ///< Why it cannot be used. Empty if it can.
};

/// Vulkan or CUDA, loaded. The process keeps it for ever, and calls it from one thread at a time.
class Platform {
 public:
  Platform() = default;
  Platform(const Platform&) = delete;
  Platform& operator=(const Platform&) = delete;
  virtual ~Platform() = default;

  /// By the number in their names, as in "vulkan:1". It opens none of them.
  virtual std::vector<Card> cards() const = 0;

  /// The card that the calling thread has made current, where the platform has such a thing.
  virtual std::optional<std::size_t> current() const { return std::nullopt; }

  /// A new driver for a card that has no problem.
  virtual std::shared_ptr<Driver> open(std::size_t index) = 0;

  /// For the exit hook, once it has closed the drivers. Nothing else is called afterwards.
  virtual void close() noexcept {}
};

/// Loads "vulkan" or "cuda". Throws DeviceUnavailable with the cause.
std::unique_ptr<Platform> load_platform(std::string_view name);

}  // namespace ferrule::gpu
