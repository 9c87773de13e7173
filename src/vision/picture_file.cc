#include "vision/picture_file.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/errors.h"
#include "vision/png.h"

namespace ferrule::vision {
namespace {

using namespace std::string_view_literals;

/// A file or a part of one. Reading past its end gives zeros.
struct Bytes {
  std::span<const std::uint8_t> all;
  bool big_endian = true;

  bool holds(std::uint64_t offset, std::uint64_t count) const {
    return offset <= all.size() && count <= all.size() - offset;
  }

  bool has(std::string_view text, std::size_t offset = 0) const {
    return holds(offset, text.size()) &&
           text == std::string_view(reinterpret_cast<const char*>(&all[offset]), text.size());
  }

  std::uint32_t number(std::uint64_t offset, std::size_t width) const {
    if (!holds(offset, width)) return 0;
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < width; ++i) {
      value = (value << 8) | all[offset + (big_endian ? i : width - 1 - i)];
    }
    return value;
  }
};

[[noreturn]] void cut_short(std::string_view format) {
  invalid("the {} file is cut short", format);
}

/// A broken EXIF block leaves the picture as it is stored, as viewers do.
int exif_orientation(Bytes tiff) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::uint32_t kLongType = 4;
  constexpr std::uint64_t kEntrySize = 12;
  if (tiff.has("Exif\0\0"sv)) tiff.all = tiff.all.subspan(6);
  tiff.big_endian = tiff.has("MM");
  const std::uint64_t directory = tiff.number(4, 4);
  for (std::uint32_t i = 0; i < tiff.number(directory, 2); ++i) {
    const std::uint64_t entry = directory + 2 + i * kEntrySize;
    if (tiff.number(entry, 2) != kOrientationTag) continue;
    const std::uint32_t value =
        tiff.number(entry + 8, tiff.number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

/// stb_image 2.27 writes past a table of more than 256 codes.
void check_huffman_tables(Bytes segment) {
  constexpr std::size_t kHead = 17;  // Which table it is, and how many codes have each length.
  while (!segment.all.empty()) {
    const auto counts = segment.all.first(std::min(kHead, segment.all.size())).subspan(1);
    const std::size_t codes = std::accumulate(counts.begin(), counts.end(), std::size_t{0});
    if (codes > 256 || !segment.holds(kHead, codes)) {
      invalid("the JPEG file is damaged: a Huffman table has {} codes in {} bytes", codes,
              segment.all.size());
    }
    segment.all = segment.all.subspan(kHead + codes);
  }
}

PictureFile examine_jpeg(Bytes file) {
  enum Marker : std::uint8_t {
    kBaseline = 0xC0,
    kProgressive = 0xC2,
    kHuffman = 0xC4,
    kLastFrame = 0xCF,
    kFirstRestart = 0xD0,
    kStart = 0xD8,
    kEnd = 0xD9,
    kScan = 0xDA,
    kExif = 0xE1,
    kAdobe = 0xEE,
    kEscape = 0xFF,
  };
  PictureFile found{.format = "JPEG"};
  bool has_tables = false;
  bool has_scan = false;
  bool has_adobe = false;
  std::uint32_t channels = 0;
  for (std::size_t at = 2;;) {
    at = std::find(file.all.begin() + at, file.all.end(), kEscape) - file.all.begin() + 1;
    if (!file.holds(at, 1)) cut_short("JPEG");
    const std::uint8_t marker = file.all[at];
    if (marker == kEnd) break;
    // These have no segment: stuffing, filling and restarts.
    if (marker == 0 || marker == kEscape || (marker >= kFirstRestart && marker <= kStart)) continue;

    const std::uint32_t length = std::max(file.number(at + 1, 2), std::uint32_t{2});
    if (!file.holds(at + 1, length)) cut_short("JPEG");
    const Bytes segment{file.all.subspan(at + 3, length - 2)};
    at += 1 + length;
    if (marker == kHuffman) {
      check_huffman_tables(segment);
      has_tables = true;
    } else if (marker >= kBaseline && marker <= kLastFrame && channels == 0) {
      if (marker > kProgressive || segment.number(0, 1) != 8) {
        invalid("expected a baseline or progressive JPEG of 8 bits, got one of {} bits and type {}",
                segment.number(0, 1), marker - kBaseline);
      }
      found.height = segment.number(1, 2);
      found.width = segment.number(3, 2);
      channels = segment.number(5, 1);
    } else if (marker == kExif && segment.has("Exif\0\0"sv) && found.orientation == 1) {
      found.orientation = exif_orientation(segment);
    }
    has_scan |= marker == kScan;
    has_adobe |= marker == kAdobe && segment.has("Adobe");
  }
  if (!has_scan || !has_tables) {
    invalid("the JPEG file has no {}", has_scan ? "Huffman tables" : "pixels");
  }
  found.unmarked_cmyk = channels == 4 && !has_adobe;
  return found;
}

PictureFile examine_png(Bytes file) {
  constexpr std::uint64_t kFraming = 12;  // A chunk's length, type and checksum.
  PictureFile found{.format = "PNG"};
  for (std::size_t at = kPngSignature.size(); !file.has("IEND", at + 4);) {
    const std::size_t length = file.number(at, 4);
    if (!file.holds(at, kFraming + length)) cut_short("PNG");
    const Bytes chunk{file.all.subspan(at + 4, 4 + length)};
    const bool is_critical = chunk.all[0] < 'a';
    if (is_critical && png_checksum(chunk.all) != file.number(at + 8 + length, 4)) {
      invalid("the PNG file is damaged: the chunk at byte {} fails its checksum", at);
    }
    if (chunk.has("IHDR")) {
      found.width = chunk.number(4, 4);
      found.height = chunk.number(8, 4);
    } else if (chunk.has("eXIf")) {
      found.orientation = exif_orientation({chunk.all.subspan(4)});
    }
    at += kFraming + length;
  }
  return found;
}

PictureFile examine_bmp(Bytes file) {
  file.big_endian = false;
  if (!file.holds(0, 30)) cut_short("BMP");
  const bool is_os2 = file.number(14, 4) == 12;
  // A negative height says that the top row comes first.
  const auto side = [&](std::size_t offset) {
    return std::abs(std::int64_t{static_cast<std::int32_t>(file.number(offset, 4))});
  };
  const PictureFile found{.format = "BMP",
                          .width = is_os2 ? file.number(18, 2) : side(18),
                          .height = is_os2 ? file.number(20, 2) : side(22)};
  const std::uint32_t compression = is_os2 ? 0 : file.number(30, 4);
  if (compression != 0 && compression != 3) invalid("expected a BMP file that is not compressed");
  if (std::max(found.width, found.height) <= Picture::kMaxSide) {
    const std::int64_t row = (found.width * file.number(is_os2 ? 24 : 28, 2) + 31) / 32 * 4;
    if (!file.holds(file.number(10, 4), row * found.height)) cut_short("BMP");
  }
  return found;
}

std::string_view other_kind(Bytes file) {
  if (file.all.empty()) return "an empty file";
  if (file.has("RIFF") && file.has("WEBP", 8)) return "WebP";
  if (file.has("ftypavi", 4)) return "AVIF";
  if (file.has("ftyphei", 4) || file.has("ftypmif", 4)) return "HEIC";
  if (file.has("ftyp", 4)) return "a video";
  if (file.has("GIF8")) return "GIF";
  if (file.has("II*\0"sv) || file.has("MM\0*"sv)) return "TIFF";
  if (file.has("version https://git-lfs")) return "a Git LFS pointer: run `git lfs pull`";
  if (file.has("<")) return "HTML or XML";
  return "another kind of file";
}

}  // namespace

PictureFile examine(std::span<const std::uint8_t> file) {
  const Bytes bytes{file};
  if (bytes.has("\xFF\xD8")) return examine_jpeg(bytes);
  if (bytes.has(kPngSignature)) return examine_png(bytes);
  if (bytes.has("BM")) return examine_bmp(bytes);
  invalid("expected a JPEG, PNG or BMP picture, got {}", other_kind(bytes));
}

}  // namespace ferrule::vision
