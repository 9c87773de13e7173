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

constexpr std::size_t kStep = 32;  // Pixels of a row.
constexpr hn::Full128<std::uint8_t> kBytes;
constexpr hn::Full128<std::uint16_t> kWords;
using ByteVector = hn::Vec<decltype(kBytes)>;
using WordVector = hn::Vec<decltype(kWords)>;

/// Of sixteen pairs of pixels: the first ones' red, green and blue, and then the second ones'.
using Channels = std::array<ByteVector, 6>;

/// Interleaves the two halves of the 96 bytes. That takes the byte at i to 2i modulo 95.
HWY_INLINE Channels riffled(const Channels& v) {
  return {hn::InterleaveLower(kBytes, v[0], v[3]), hn::InterleaveUpper(kBytes, v[0], v[3]),
          hn::InterleaveLower(kBytes, v[1], v[4]), hn::InterleaveUpper(kBytes, v[1], v[4]),
          hn::InterleaveLower(kBytes, v[2], v[5]), hn::InterleaveUpper(kBytes, v[2], v[5])};
}

/// SSE2 has no shuffle of bytes, but four riffles take the byte at 6p + c to 16c + p.
HWY_INLINE Channels load_channels(const std::uint8_t* pixels) {
  const auto at = [&](std::size_t i) { return hn::LoadU(kBytes, pixels + i * 16); };
  return riffled(riffled(riffled(riffled({at(0), at(1), at(2), at(3), at(4), at(5)}))));
}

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

/// Stores the Y of eight of the pairs, and returns their sums.
template <bool kIsUpper>
HWY_INLINE Colours store_luma(const Channels& channels, std::uint8_t* y) {
  const auto wide = [&](std::size_t i) {
    return kIsUpper ? hn::PromoteUpperTo(kWords, channels[i])
                    : hn::PromoteLowerTo(kWords, channels[i]);
  };
  const Colours first = {wide(0), wide(1), wide(2)};
  const Colours second = {wide(3), wide(4), wide(5)};
  const WordVector both =
      weighted(first, 47, 157, 16, 16) | hn::ShiftLeft<8>(weighted(second, 47, 157, 16, 16));
  hn::StoreU(hn::BitCast(kBytes, both), kBytes, y + (kIsUpper ? 16 : 0));
  return {first.red + second.red, first.green + second.green, first.blue + second.blue};
}

HWY_INLINE Colours mean_of_four(const Colours& a, const Colours& b) {
  const auto mean = [](WordVector sum) { return hn::ShiftRight<2>(sum + hn::Set(kWords, 2)); };
  return {mean(a.red + b.red), mean(a.green + b.green), mean(a.blue + b.blue)};
}

/// Two rows of the picture, and of its planes.
struct RowPair {
  std::array<const std::uint8_t*, 2> pixels;
  std::array<std::uint8_t*, 2> y;
  std::uint8_t* u;
  std::uint8_t* v;
};

void convert_rows(const RowPair rows, std::size_t width) {
  for (std::size_t x = 0; x < width; x += kStep) {
    const Channels top = load_channels(rows.pixels[0] + x * kChannels);
    const Channels bottom = load_channels(rows.pixels[1] + x * kChannels);
    const Colours left = mean_of_four(store_luma<false>(top, rows.y[0] + x),
                                      store_luma<false>(bottom, rows.y[1] + x));
    const Colours right =
        mean_of_four(store_luma<true>(top, rows.y[0] + x), store_luma<true>(bottom, rows.y[1] + x));
    const auto chroma = [&](int red, int green, int blue) {
      return hn::OrderedTruncate2To(kBytes, weighted(left, red, green, blue, 128),
                                    weighted(right, red, green, blue, 128));
    };
    hn::StoreU(chroma(-26, -86, 112), kBytes, rows.u + x / 2);
    hn::StoreU(chroma(112, -102, -10), kBytes, rows.v + x / 2);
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
