#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "vision/pictures/bytes.h"
#include "vision/pictures/codecs.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

struct BmpHeader {
  std::int64_t width;
  std::int64_t height;  ///< Negative if the top row comes first.
  std::size_t depth;    ///< The bits of a pixel.
  std::size_t pixels;   ///< Where they start.
  std::string_view palette;
  std::size_t entry_size;                      ///< Of the palette.
  std::array<std::uint32_t, kChannels> masks;  ///< Of a pixel, or of an entry.
};

BmpHeader read_bmp_header(std::string_view file) {
  constexpr std::uint32_t kBitFields = 3;
  const auto number = [&](std::size_t offset, std::size_t width) {
    if (offset + width > file.size()) cut_short("BMP");
    return number_at(file, offset, width);
  };
  const std::size_t size = number(14, 4);
  const bool is_os2 = size == 12;
  BmpHeader header{
      .width = static_cast<std::int32_t>(is_os2 ? number(18, 2) : number(18, 4)),
      .height = static_cast<std::int32_t>(is_os2 ? number(20, 2) : number(22, 4)),
      .depth = number(is_os2 ? 24 : 28, 2),
      .pixels = number(10, 4),
      .entry_size = is_os2 ? 3U : 4U,
      .masks = {0xFF0000, 0xFF00, 0xFF},
  };
  if (!is_os2 && (size < 40 || size > 124)) damaged("BMP", "its header is of no known size");
  if (header.pixels < 14 + size) damaged("BMP", "its pixels start in its header");
  if (header.pixels > file.size()) cut_short("BMP");
  if (header.depth != 24 && (!std::has_single_bit(header.depth) || header.depth > 32)) {
    invalid("expected a BMP file of 1, 2, 4, 8, 16, 24 or 32 bits, got {}", header.depth);
  }
  header.palette = file.substr(14 + size, header.pixels - 14 - size);

  const std::uint32_t compression = is_os2 ? 0 : number(30, 4);
  if (compression == kBitFields && header.depth >= 16) {
    header.masks = {number(54, 4), number(58, 4), number(62, 4)};
    for (const std::uint32_t mask : header.masks) {
      if (mask == 0) damaged("BMP", "a colour has no bits");
    }
  } else if (compression != 0) {
    invalid("expected a BMP file that is not compressed");
  } else if (header.depth == 16) {
    header.masks = {0x7C00, 0x3E0, 0x1F};
  }
  return header;
}

/// The pixel of a row, or the entry of the palette that it names.
std::uint32_t bmp_colour(const BmpHeader& header, std::string_view row, std::size_t x) {
  const std::size_t bit = x * header.depth;
  if (header.depth > 8) return number_at(row, bit / 8, header.depth / 8);
  const std::size_t index =
      (number_at(row, bit / 8, 1) >> (8 - header.depth - bit % 8)) % (1U << header.depth);
  if (index >= header.palette.size() / header.entry_size) {
    damaged("BMP", "a colour is not in its palette");
  }
  return number_at(header.palette, index * header.entry_size, 3);
}

}  // namespace

Picture decode_bmp(std::string_view file) {
  const BmpHeader header = read_bmp_header(file);
  checked_area(header.width, std::abs(header.height));
  const auto width = static_cast<std::size_t>(header.width);
  const auto height = static_cast<std::size_t>(std::abs(header.height));
  const std::size_t stride = (width * header.depth + 31) / 32 * 4;
  const std::string_view rows = file.substr(header.pixels);
  if (rows.size() < stride * (height - 1) + (width * header.depth + 7) / 8) cut_short("BMP");

  Picture picture(static_cast<int>(width), static_cast<int>(height));
  std::uint8_t* out = picture.pixels().data();
  for (std::size_t y = 0; y < height; ++y) {
    const std::string_view row = rows.substr((header.height < 0 ? y : height - 1 - y) * stride);
    if (header.depth == 24) {  // Nearly every file.
      for (const char* in = row.data(); in != row.data() + width * 3; in += 3) {
        out = std::reverse_copy(in, in + 3, out);
      }
      continue;
    }
    for (std::size_t x = 0; x < width; ++x) {
      const std::uint32_t colour = bmp_colour(header, row, x);
      for (const std::uint32_t mask : header.masks) {
        const int shift = std::countr_zero(mask);
        const std::uint64_t value = (colour & mask) >> shift;
        *out++ =
            static_cast<std::uint8_t>(mask >> shift == 255 ? value : value * 255 / (mask >> shift));
      }
    }
  }
  return picture;
}

}  // namespace ferrule::vision
