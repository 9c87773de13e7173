#pragma once

#include <array>

#include "cpu/simd/windows.h"

// The transforms of Winograd's convolution.
namespace ferrule::cpu::simd {

/// Some of the square tiles that cover a convolution's output, counted row by row.
struct Tiles {
  int64_t first;
  int64_t count;
  int64_t per_row;
};

/// Transformed tiles: [plane][tile][channels rounded up to whole vectors], aligned.
struct TransformedTiles {
  float* data;
  int64_t plane_stride;
  int64_t tile_stride;
};

/// Winograd's transforms mix all the inputs of a tile, so every output gets the rounding error of
/// the largest. A tile is spoiled if that is not finite, or dwarfs all the inputs of some window.
/// An input's size is its magnitude times its channel's gain.
struct TileCheck {
  /// Each channel's largest weight, for finding the largest input. Padded to whole vectors.
  const float* gains;

  /// The same, but less where some filter hardly reads the channel, for an input of a window.
  const float* sure_gains;

  int64_t output_height;
  bool* is_spoiled;  ///< Gets a flag for each tile.
};

/// A way to compute a tile of a 3×3 convolution with fewer multiplications: transform the input,
/// multiply each plane by transformed weights, and transform back.
struct Winograd {
  int stride;
  int outputs;  ///< A tile's side.
  int inputs;   ///< The side of what it reads, and of its planes.
  int weights;  ///< The side of the transformed weights. Planes may share them.

  /// Along one axis, the weight that each plane takes.
  std::array<std::uint8_t, 9> weight_of;

  /// From [9][size] to [weights²][size]. `size` is whole vectors.
  void (*transform_weights)(const float* taps, int64_t size, float* out);

  void (*transform_input)(const Windows& windows, const Tiles& tiles, const TransformedTiles& out,
                          const TileCheck& check);

  /// For one panel of channels, with its padded bias. The pixels of `out` are evenly
  /// spaced across the ends of its rows, and the residual has a row for each.
  void (*transform_output)(const TransformedTiles& in, const Tiles& tiles, const float* bias,
                           const Epilogue& epilogue, const Picture<float>& out);
};

struct WinogradRoutines {
  /// F(2×2, 3×3), F(4×4, 3×3), and the latter at stride 2.
  std::array<Winograd, 3> forms;
};

}  // namespace ferrule::cpu::simd
