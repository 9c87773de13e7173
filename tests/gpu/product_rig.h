#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gpu/driver.h"
#include "gpu/operators/product_tiles.h"
#include "ops/products/fused.h"
#include "runtime/device.h"
#include "support/tensors.h"

namespace ferrule::testing {

/// Another driver, with a product's choices narrowed and with a record of what it launches.
class NarrowedDriver final : public gpu::Driver {
 public:
  explicit NarrowedDriver(std::shared_ptr<gpu::Driver> inner);

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description(); }
  const gpu::Limits& limits() const override { return stated_limits; }
  bool has(std::string_view variant) const override;
  const gpu::Program& load(std::string_view variant) override;
  std::shared_ptr<gpu::Memory> allocate(gpu::Memory::Kind kind, std::size_t bytes) override {
    return inner_->allocate(kind, bytes);
  }
  std::unique_ptr<gpu::Queue> open_queue() override;
  bool lost() const noexcept override { return inner_->lost(); }
  void close() noexcept override {}

  gpu::Limits stated_limits;
  const gpu::Tile* only_tile = nullptr;  ///< The other tiles are then missing.
  std::string faulty_tile;               ///< It leaves out the last of the depth.
  std::string refused_tile;              ///< It cannot be loaded.
  std::set<std::string> launched;

 private:
  std::shared_ptr<gpu::Driver> inner_;
};

/// One operator and its operands, of which some may be omitted.
struct Problem {
  OpPtr op;
  std::vector<Tensor> operands;
  std::set<std::size_t> constants = {};

  /// Whether axis 1 is the one that kernels like to have consecutive, and not the last.
  bool has_pictures = false;

  /// So many of the first operands are rounded at a lower precision.
  std::size_t factors = 2;

  float tolerance = 1e-5F;
};

/// Runs problems on a driver, with their operands scattered over odd layouts.
class Rig {
 public:
  Rig(const std::shared_ptr<gpu::Driver>& driver, Precision precision);

  /// Expects what the plain kernel gives for the rounded factors, computed on the device.
  void check(const Problem& problem, Random& random);

  const std::shared_ptr<NarrowedDriver> driver;
  const std::shared_ptr<const runtime::Device> device;
  const Precision precision;

  /// Whether the operands and the result are stored as float16 wherever the kernel lets them be.
  bool stores_halves = false;
};

/// Calls `visit` with a rig for each tile of each driver, and expects it to launch that tile.
void for_each_tile(const std::function<void(Rig&)>& visit);

/// The same for those of float16, with `stores_halves` set.
void for_each_half_tile(const std::function<void(Rig&)>& visit);

/// Calls `visit` with a rig for each driver.
void for_each_driver(Precision precision, const std::function<void(Rig&)>& visit);

/// Calls `visit` with generators that have the seeds from 0 up to `count`.
void for_each_seed(unsigned count, const std::function<void(Random&)>& visit);

Shape random_sizes(Random& random, std::size_t count, std::int64_t low, std::int64_t high);
ops::Epilogue random_epilogue(Random& random, bool has_residual);

/// Random weights whose sums over this depth are near 1.
Tensor random_weights(Random& random, Shape shape, std::int64_t depth);

}  // namespace ferrule::testing
