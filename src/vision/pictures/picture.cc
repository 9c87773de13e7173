#include "ferrule/picture.h"

#include <algorithm>
#include <string_view>

#include "base/errors.h"
#include "vision/pictures/codecs.h"
#include "vision/size.h"
#include "vision/whole_file.h"

namespace ferrule {
namespace vision {
namespace {

constexpr std::size_t kMaxPictureBytes = 1 << 30;

std::string_view other_kind(std::string_view file) {
  using namespace std::string_view_literals;
  const std::string_view box = file.substr(std::min<std::size_t>(4, file.size()));
  if (file.empty()) return "an empty file";
  if (box.starts_with("ftypavi")) return "AVIF";
  if (box.starts_with("ftyphei") || box.starts_with("ftypmif")) return "HEIC";
  if (box.starts_with("ftyp")) return "a video";
  if (file.starts_with("GIF8")) return "GIF";
  if (file.starts_with("II*\0"sv) || file.starts_with("MM\0*"sv)) return "TIFF";
  if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer: run `git lfs pull`";
  if (file.starts_with("<")) return "HTML or XML";
  return "another kind of file";
}

}  // namespace

std::size_t checked_area(std::int64_t width, std::int64_t height) {
  if (std::min(width, height) < 1 || std::max(width, height) > Picture::kMaxSide) {
    invalid("expected a picture with sides of 1 to {} pixels, got {}x{}", Picture::kMaxSide, width,
            height);
  }
  return static_cast<std::size_t>(width * height);
}

}  // namespace vision

using vision::kChannels;

Picture::Picture(int width, int height)
    : width_(width), height_(height), pixels_(vision::checked_area(width, height) * kChannels) {}

Picture::Picture(int width, int height, std::span<const std::uint8_t> pixels, int channels)
    : width_(width), height_(height) {
  const std::size_t area = vision::checked_area(width, height);
  if (channels < 1 || channels > 4) invalid("expected 1 to 4 channels, got {}", channels);
  if (pixels.size() != area * channels) {
    invalid("expected {} bytes for {}x{} pixels of {} channels, got {}", area * channels, width,
            height, channels, pixels.size());
  }
  if (channels == 3) {
    pixels_.assign(pixels.begin(), pixels.end());
    return;
  }
  pixels_.resize(area * kChannels);
  for (std::size_t i = 0; i < area; ++i) {
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      pixels_[i * kChannels + channel] = pixels[i * channels + (channels < 3 ? 0 : channel)];
    }
  }
}

Picture Picture::decode(std::span<const std::byte> file) {
  if (file.size() > vision::kMaxPictureBytes) {
    invalid("expected at most {} bytes, got {}", vision::kMaxPictureBytes, file.size());
  }
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (bytes.starts_with(vision::kJpegSignature)) return vision::decode_jpeg(bytes);
  if (bytes.starts_with(vision::kPngSignature)) return vision::decode_png(bytes);
  if (bytes.starts_with("BM")) return vision::decode_bmp(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") {
    return vision::decode_webp(bytes);
  }
  invalid("expected a JPEG, PNG, WebP or BMP picture, got {}", vision::other_kind(bytes));
}

Picture Picture::load(const std::filesystem::path& path) {
  return vision::parse_file(path, vision::kMaxPictureBytes, decode);
}

std::vector<std::byte> Picture::encode(PictureFormat format) const {
  return format == PictureFormat::Jpeg ? vision::encode_jpeg(*this) : vision::encode_png(*this);
}

}  // namespace ferrule
