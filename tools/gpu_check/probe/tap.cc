#include "tap.h"

#include <algorithm>
#include <utility>

namespace ferrule::probe {
namespace {

class TappedQueue final : public gpu::Queue {
 public:
  explicit TappedQueue(Tap& tap) : tap_(tap), queue_(tap.card->open_queue()) {}

  std::shared_ptr<gpu::Recording> record(std::span<const gpu::Command> commands,
                                         gpu::Recording::Use use) override {
    const auto first = tap_.recorded.insert(tap_.recorded.end(), commands.begin(), commands.end());
    first->barrier = true;  // A recording follows all before it.
    return queue_->record(commands, use);
  }

  void submit(std::shared_ptr<gpu::Recording> recording) override {
    if (!tap_.drops_work) queue_->submit(std::move(recording));
  }

  bool wait(std::chrono::nanoseconds timeout) override { return queue_->wait(timeout); }

 private:
  Tap& tap_;
  const std::unique_ptr<gpu::Queue> queue_;
};

}  // namespace

const gpu::Tile* find_tile(std::string_view variant) {
  const auto* const found = std::ranges::find(gpu::kTiles, variant, &gpu::Tile::variant);
  return found != gpu::kTiles.end() ? found : nullptr;
}

Tap::Tap(std::shared_ptr<gpu::Driver> card)
    : card(std::move(card)), stated_limits(this->card->limits()) {}

bool Tap::has(std::string_view variant) const {
  const gpu::Tile* const tile = find_tile(variant);
  return card->has(variant) && (only_tile == nullptr || tile == nullptr || tile == only_tile);
}

const gpu::Program& Tap::load(std::string_view variant) {
  const gpu::Program& program = card->load(variant);
  tiles_[&program] = find_tile(variant);
  return program;
}

std::shared_ptr<gpu::Memory> Tap::allocate(gpu::Memory::Kind kind, std::size_t bytes) {
  std::shared_ptr<gpu::Memory> memory = card->allocate(kind, bytes);
  kinds_[memory.get()] = kind;
  return memory;
}

std::unique_ptr<gpu::Queue> Tap::open_queue() { return std::make_unique<TappedQueue>(*this); }

bool Tap::is_transfer(const gpu::Command& command) const {
  return command.program == nullptr &&
         kinds_.at(command.from.memory.get()) != kinds_.at(command.to.memory.get());
}

const gpu::Tile* Tap::tile_of(const gpu::Command& command) const {
  return command.program != nullptr ? tiles_.at(command.program) : nullptr;
}

}  // namespace ferrule::probe
