#include "ort/staging.h"

#include <algorithm>
#include <utility>

#include "ort/card.h"

namespace ferrule::ort {

Staging::Staging(const Session& session) {
  for (const std::string& input : session.card_inputs()) blocks_.try_emplace(input);
  if (blocks_.empty()) return;
  const std::string device = session.device().name();
  card_ = memory_by_name("Cuda", std::stoi(device.substr(device.find(':') + 1)));
}

OrtValue Staging::copy(Text input, const OrtValue& value) {
  const auto found = blocks_.find(input);
  const size_t size = byte_count(value.type, value.shape);
  if (found == blocks_.end() || is_packed(value.type) || size == 0) {
    return copy_to(kHostMemory, to_tensor(value));
  }
  Block& block = found->second;
  if (size > block.size || block.memory.use_count() > 1) {
    // What has grown once will grow again.
    const size_t room = size > block.size ? std::max(size, block.size * 3 / 2) : block.size;
    block = {};
    block = {allocate_in(card_, room), room};
  }
  OrtValue staged = {value.type, value.shape, card_, block.memory};
  upload(value.numbers.get(), staged);
  return staged;
}

std::unique_ptr<Staging> SpareStagings::take(const Session& session) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(spares_, [](const auto& each) { return each != nullptr; });
  return found != spares_.end() ? std::move(*found) : std::make_unique<Staging>(session);
}

void SpareStagings::keep(std::unique_ptr<Staging> staging) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto vacant = std::ranges::find_if(spares_, [](const auto& each) { return !each; });
  if (vacant != spares_.end()) *vacant = std::move(staging);
}

}  // namespace ferrule::ort
