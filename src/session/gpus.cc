#include "session/gpus.h"

#include <algorithm>

#include "base/errors.h"
#include "base/float_mode.h"
#include "base/system.h"
#include "gpu/device.h"
#include "session/process.h"

namespace ferrule::session {
namespace {

/// Empty if it can be used.
std::string problem_of(const gpu::Card& card) {
  if (card.problem.empty() && card.kind == gpu::Card::Kind::Software &&
      environment("FERRULE_SOFTWARE_GPU") != "1") {
    return "it is a software driver, far slower than \"cpu\": set FERRULE_SOFTWARE_GPU=1 to use it";
  }
  return card.problem;
}

}  // namespace

gpu::Gate::Pass Gpus::enter() const {
  // The exit hook may have run before this object was made.
  if (is_exiting()) fail(ErrorCode::DeviceUnavailable, "the process is exiting");
  return gate_.enter();
}

Gpus::Loaded& Gpus::load(std::string_view platform) {
  Loaded& loaded = loaded_.at(std::ranges::find(kGpuPlatforms, platform) - kGpuPlatforms.begin());
  if (loaded.slots.empty() && loaded.problem.empty()) {
    // The driver's threads inherit this mode.
    const FloatModeScope mode(standard_float_mode());
    try {
      if (!loaded.platform) loaded.platform = gpu::load_platform(platform);
      std::vector<Slot> slots;
      for (gpu::Card& card : loaded.platform->cards()) slots.push_back({std::move(card)});
      if (slots.empty()) loaded.problem = "no driver has found a card";
      loaded.slots = std::move(slots);
    } catch (const Error& error) {
      loaded.problem = error.what();
    }
    arm_();
  }
  if (loaded.slots.empty()) fail(ErrorCode::DeviceUnavailable, "{}", loaded.problem);
  return loaded;
}

std::vector<DeviceStatus> Gpus::survey(std::string_view platform) {
  std::vector<DeviceStatus> found;
  try {
    const gpu::Gate::Pass pass = enter();
    const std::scoped_lock lock(mutex_);
    for (const Slot& slot : load(platform).slots) {
      const gpu::Card& card = slot.card;
      found.push_back({format("{}:{}", platform, found.size()),
                       card.details.empty() ? card.name : format("{}; {}", card.name, card.details),
                       problem_of(card)});
    }
  } catch (const Error& error) {
    found.push_back({std::string(platform), "", error.what()});
  }
  return found;
}

std::shared_ptr<const runtime::Device> Gpus::open(std::string_view platform,
                                                  std::optional<std::size_t> number,
                                                  std::shared_ptr<const runtime::Device> host) {
  const gpu::Gate::Pass pass = enter();
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = load(platform);
  std::vector<Slot>& slots = loaded.slots;
  if (!number) {
    const auto usable = [](const Slot& slot) { return problem_of(slot.card).empty(); };
    const auto first = std::ranges::find_if(slots, usable);
    number = first == slots.end() ? 0 : first - slots.begin();
  }
  if (*number >= slots.size()) {
    fail(ErrorCode::DeviceUnavailable, "the last card is {}:{}", platform, slots.size() - 1);
  }
  Slot& slot = slots[*number];
  if (const std::string problem = problem_of(slot.card); !problem.empty()) {
    fail(ErrorCode::DeviceUnavailable, "{}: {}", slot.card.name, problem);
  }

  if (!slot.driver || slot.driver->lost()) {
    const FloatModeScope mode(standard_float_mode());
    slot.device.reset();
    slot.driver.reset();
    std::erase_if(drivers_, [](const auto& driver) { return driver.expired(); });
    std::shared_ptr<gpu::Driver> driver = loaded.platform->open(*number);
    drivers_.push_back(driver);
    slot.driver = std::move(driver);
    arm_();
  }
  std::shared_ptr<const runtime::Device> device = slot.device.lock();
  if (!device) slot.device = device = gpu::make_device(slot.driver, std::move(host));
  return device;
}

std::optional<std::size_t> Gpus::current(std::string_view platform) try {
  const gpu::Gate::Pass pass = enter();
  const std::scoped_lock lock(mutex_);
  return load(platform).platform->current();
} catch (const Error&) {  // Opening a card says why.
  return std::nullopt;
}

void Gpus::close() noexcept {
  if (!gate_.close()) return;
  for (const std::weak_ptr<gpu::Driver>& weak : drivers_) {
    if (const std::shared_ptr<gpu::Driver> driver = weak.lock()) driver->close();
  }
  for (const Loaded& loaded : loaded_) {
    if (loaded.platform) loaded.platform->close();
  }
}

}  // namespace ferrule::session
