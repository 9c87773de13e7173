#include "vision/masks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "vision/lanes.h"

namespace ferrule::vision {
namespace {

/// The neighbouring cells of the prototypes that a pixel is a blend of.
struct Blend {
  std::array<std::size_t, 3> cells;
  std::array<float, 3> weights;
};

/// One axis of the prototypes, and where the picture lies on it.
struct CellAxis {
  CellAxis(std::int64_t count, int canvas, double start, double end, int side)
      : cells(static_cast<double>(count)),
        from(start * cells / canvas),
        to(end * cells / canvas),
        pixels(side) {}

  /// Whether the picture's edges lie between cells, once each is split into `parts`.
  bool is_whole(int parts) const {
    return from * parts == std::floor(from * parts) && to * parts == std::floor(to * parts);
  }

  /// The cells are scaled up by `parts`, the grey is cut off, and the rest is scaled to the pixels.
  Blend blend(int pixel, int parts) const {
    const double last = std::ceil(to * parts) - 1;
    const double at = std::clamp((from + (pixel + 0.5) * (to - from) / pixels) * parts - 0.5,
                                 std::floor(from * parts), last);
    const double part = std::floor(at);
    const auto place_of = [&](double fine) {
      return std::clamp((fine + 0.5) / parts - 0.5, 0.0, cells - 1);
    };
    Blend made{};
    for (std::size_t i = 0; i < made.cells.size(); ++i) {
      const double cell = std::floor(place_of(part)) + static_cast<double>(i);
      const auto share = [&](double fine) {
        return std::max(0.0, 1 - std::abs(place_of(fine) - cell));
      };
      made.cells[i] = static_cast<std::size_t>(std::min(cell, cells - 1));
      made.weights[i] = static_cast<float>(std::lerp(share(part), share(part + 1), at - part));
    }
    return made;
  }

  double cells;
  double from;
  double to;
  int pixels;
};

/// One row of the sum of the prototypes, under each of the `columns`.
void read_cell_row(const Tensor& prototypes, std::span<const float> coefficients, std::size_t row,
                   std::span<const Blend> columns, float* values) {
  const std::size_t width = prototypes.shape()[3];
  const std::size_t plane = prototypes.shape()[2] * width;
  const std::size_t start = columns.front().cells.front();
  std::vector<float> sums(columns.back().cells.back() + 1 - start);
  const float* first = &prototypes.data<float>()[row * width + start];
  for (std::size_t k = 0; k < coefficients.size(); ++k) {
    in_lanes(sums.size(), [sum = sums.data(), cells = first + k * plane, weight = coefficients[k]](
                              std::size_t i) { sum[i] += weight * cells[i]; });
  }
  for (const auto& [cells, weights] : columns) {
    *values++ = sums[cells[0] - start] * weights[0] + sums[cells[1] - start] * weights[1] +
                sums[cells[2] - start] * weights[2];
  }
}

}  // namespace

Mask mask_of(const Tensor& prototypes, std::span<const float> coefficients, const Box& box,
             const Placing& placing) {
  const auto next_pixel = [](float place) { return static_cast<int>(std::ceil(place)); };
  Mask mask{next_pixel(box.left), next_pixel(box.top)};
  const Size size = {next_pixel(box.right) - mask.left, next_pixel(box.bottom) - mask.top};
  if (size.width <= 0 || size.height <= 0) return mask;
  mask.width = size.width;
  mask.height = size.height;
  mask.pixels.resize(size.area());

  const Box covered = placing.covered();
  const CellAxis across(prototypes.shape()[3], placing.size().width, covered.left, covered.right,
                        placing.picture().width);
  const CellAxis down(prototypes.shape()[2], placing.size().height, covered.top, covered.bottom,
                      placing.picture().height);
  // ultralytics cuts the grey off whole cells, and splits them as far as that needs.
  int parts = 1;
  while (parts < 4 && !(across.is_whole(parts) && down.is_whole(parts))) parts *= 2;
  std::vector<Blend> columns(size.width);
  for (int x = 0; x < size.width; ++x) columns[x] = across.blend(mask.left + x, parts);

  // Neighbouring rows of cells take turns in three buffers, so each is read once.
  std::vector<float> buffers(3 * columns.size());
  std::size_t unread = 0;
  const auto cell_row = [&](std::size_t row) {
    float* values = &buffers[row % 3 * columns.size()];
    if (row >= unread) read_cell_row(prototypes, coefficients, row, columns, values);
    unread = std::max(unread, row + 1);
    return values;
  };
  for (int y = 0; y < size.height; ++y) {
    const Blend row = down.blend(mask.top + y, parts);
    const float* a = cell_row(row.cells[0]);
    const float* b = cell_row(row.cells[1]);
    const float* c = cell_row(row.cells[2]);
    std::uint8_t* out = &mask.pixels[y * columns.size()];
    in_lanes(columns.size(), [=](std::size_t i) {
      out[i] = a[i] * row.weights[0] + b[i] * row.weights[1] + c[i] * row.weights[2] > 0 ? 1 : 0;
    });
  }
  return mask;
}

}  // namespace ferrule::vision
