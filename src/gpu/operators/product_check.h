#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "gpu/operators/product_tiles.h"
#include "ops/products/fused.h"
#include "runtime/device.h"

namespace ferrule::gpu {

/// Runs each of the device's tiles for a lower precision on a small problem, and compares the
/// result with the plain kernel's. Returns a literal: the name of the first that is wrong or that
/// the driver refuses, or else "".
const char* find_faulty_tile(const std::shared_ptr<const runtime::Device>& device,
                             const Driver& driver, Precision precision);

/// A FusedConv that a GPU computes with one given tile, whatever its sizes.
class TileCheck final : public Op {
 public:
  TileCheck(ops::FusedConv conv, const Tile& tile) : conv(std::move(conv)), tile(tile) {}

  std::string_view name() const override { return "TileCheck"; }
  Arity arity() const override { return conv.arity(); }
  void infer(InputFacts inputs, OutputFacts outputs) const override { conv.infer(inputs, outputs); }
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    conv.compute(inputs, outputs, workers);
  }

  const ops::FusedConv conv;
  const Tile& tile;
};

}  // namespace ferrule::gpu
