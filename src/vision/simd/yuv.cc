#include "vision/simd/yuv.h"

// The instructions that every processor has are enough here, so there is nothing to dispatch.
#define HWY_COMPILE_ONLY_STATIC
#include <hwy/highway.h>

#include <algorithm>
#include <array>

HWY_BEFORE_NAMESPACE();
namespace ferrule::vision {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kStep = 16;  // Pixels of a row.
constexpr hn::Full128<std::uint8_t> kBytes;
constexpr hn::Full128<std::uint16_t> kWords;
using WordVector = hn::Vec<decltype(kWords)>;

struct Colours {
  WordVector red;
  WordVector green;
  WordVector blue;
};

/// The weights are 256ths. The sums wrap round, and end within a byte.
HWY_INLINE WordVector weighted(const Colours& colours, int red, int green, int blue, int offset) {
  const auto all = [](int value) { return hn::Set(kWords, static_cast<std::uint16_t>(value)); };
  return hn::ShiftRight<8>(colours.red * all(red) + colours.green * all(green) +
                           colours.blue * all(blue) + all(offset * 256 + 128));
}

/// Stores the Y of kStep pixels, and returns the sums of their pairs.
HWY_INLINE Colours convert_row(const std::uint8_t* pixels, std::uint8_t* y) {
  hn::Vec<decltype(kBytes)> red;
  hn::Vec<decltype(kBytes)> green;
  hn::Vec<decltype(kBytes)> blue;
  hn::LoadInterleaved3(kBytes, pixels, red, green, blue);
  const Colours even = {hn::PromoteEvenTo(kWords, red), hn::PromoteEvenTo(kWords, green),
                        hn::PromoteEvenTo(kWords, blue)};
  const Colours odd = {hn::PromoteOddTo(kWords, red), hn::PromoteOddTo(kWords, green),
                       hn::PromoteOddTo(kWords, blue)};
  const WordVector both =
      weighted(even, 47, 157, 16, 16) | hn::ShiftLeft<8>(weighted(odd, 47, 157, 16, 16));
  hn::StoreU(hn::BitCast(kBytes, both), kBytes, y);
  return {even.red + odd.red, even.green + odd.green, even.blue + odd.blue};
}

/// Two rows of the picture, and of its planes.
struct RowPair {
  std::array<const std::uint8_t*, 2> pixels;
  std::array<std::uint8_t*, 2> y;
  std::uint8_t* u;
  std::uint8_t* v;
};

void convert_rows(const RowPair rows, std::size_t width) {
  constexpr hn::Full64<std::uint8_t> kHalf;
  const auto mean = [](WordVector a, WordVector b) {
    return hn::ShiftRight<2>(a + b + hn::Set(kWords, 2));
  };
  for (std::size_t x = 0; x < width; x += kStep) {
    const Colours upper = convert_row(rows.pixels[0] + x * kChannels, rows.y[0] + x);
    const Colours lower = convert_row(rows.pixels[1] + x * kChannels, rows.y[1] + x);
    const Colours means = {mean(upper.red, lower.red), mean(upper.green, lower.green),
                           mean(upper.blue, lower.blue)};
    hn::StoreU(hn::TruncateTo(kHalf, weighted(means, -26, -86, 112, 128)), kHalf, rows.u + x / 2);
    hn::StoreU(hn::TruncateTo(kHalf, weighted(means, 112, -102, -10, 128)), kHalf, rows.v + x / 2);
  }
}

/// The pixels from `start` to `width`, which are fewer than kStep.
void convert_rest(const RowPair& rows, std::size_t start, std::size_t width) {
  std::array<std::array<std::uint8_t, kStep * kChannels>, 2> pixels{};
  std::array<std::array<std::uint8_t, kStep>, 4> planes{};
  for (std::size_t row = 0; row < 2; ++row) {
    for (std::size_t x = 0; x < kStep; ++x) {
      std::copy_n(rows.pixels[row] + std::min(start + x, width - 1) * kChannels, kChannels,
                  &pixels[row][x * kChannels]);
    }
  }
  convert_rows({{pixels[0].data(), pixels[1].data()},
                {planes[0].data(), planes[1].data()},
                planes[2].data(),
                planes[3].data()},
               kStep);
  const std::size_t pairs = (width - start + 1) / 2;
  std::copy_n(planes[0].data(), 2 * pairs, rows.y[0] + start);
  std::copy_n(planes[1].data(), 2 * pairs, rows.y[1] + start);
  std::copy_n(planes[2].data(), pairs, rows.u + start / 2);
  std::copy_n(planes[3].data(), pairs, rows.v + start / 2);
}

}  // namespace
}  // namespace ferrule::vision
HWY_AFTER_NAMESPACE();

void ferrule::vision::to_yuv420(const Picture& picture, std::vector<std::uint8_t>& planes) {
  const Size size = even(size_of(picture));
  const std::size_t width = picture.width();
  const std::size_t stride = size.width;
  const std::size_t whole = width / kStep * kStep;
  planes.resize(size.area() * 3 / 2);
  const auto row_at = [&](int y) {
    return &picture.pixels()[std::min(y, picture.height() - 1) * width * kChannels];
  };
  for (int y = 0; y < size.height; y += 2) {
    std::uint8_t* const u = &planes[size.area() + y * stride / 4];
    const RowPair rows = {{row_at(y), row_at(y + 1)},
                          {&planes[y * stride], &planes[(y + 1) * stride]},
                          u,
                          u + size.area() / 4};
    convert_rows(rows, whole);
    if (whole < width) convert_rest(rows, whole, width);
  }
}
