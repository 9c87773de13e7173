#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gpu/driver.h"
#include "gpu/operators/product_tiles.h"

namespace ferrule::probe {

/// Null if the variant is no tile of products.
const gpu::Tile* find_tile(std::string_view variant);

/// Stands before a driver, takes down the work that it is given, and can narrow the choice of
/// tiles. For one thread.
class Tap final : public gpu::Driver {
 public:
  explicit Tap(std::shared_ptr<gpu::Driver> card);

  std::string name() const override { return card->name(); }
  std::string description() const override { return card->description(); }
  std::string family() const override { return card->family(); }
  const gpu::Limits& limits() const override { return stated_limits; }
  bool has(std::string_view variant) const override;
  const gpu::Program& load(std::string_view variant) override;
  std::shared_ptr<gpu::Memory> allocate(gpu::Memory::Kind kind, std::size_t bytes) override;
  std::unique_ptr<gpu::Queue> open_queue() override;
  bool lost() const noexcept override { return card->lost(); }
  void close() noexcept override { card->close(); }

  /// Whether the command copies between the host and the card.
  bool is_transfer(const gpu::Command& command) const;

  /// Null unless the command launches a tile of products.
  const gpu::Tile* tile_of(const gpu::Command& command) const;

  const std::shared_ptr<gpu::Driver> card;
  gpu::Limits stated_limits;
  const gpu::Tile* only_tile = nullptr;  ///< The other tiles are then missing.
  bool drops_work = false;               ///< Nothing is then submitted.
  std::vector<gpu::Command> recorded;

 private:
  std::map<const gpu::Memory*, gpu::Memory::Kind> kinds_;
  std::map<const gpu::Program*, const gpu::Tile*> tiles_;
};

}  // namespace ferrule::probe
