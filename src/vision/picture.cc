#include "vision/picture.h"

#include <cstring>
#include <fstream>
#include <memory>
#include <string>

#include "ferrule/error.h"

// stb is compiled here, and privately, so that it cannot clash with a program's own copy.
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-function"
#endif
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_FAILURE_USERMSG
#define STBI_MAX_DIMENSIONS ferrule::vision::kMaxSide
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb_image.h>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace ferrule::vision {
namespace {

constexpr int kChannels = sizeof(Colour);

std::vector<stbi_uc> read_file(const std::filesystem::path& path) {
  constexpr std::uintmax_t kMaxBytes = 1 << 30;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw Error(ErrorCode::NotFound, path.string() + ": " + error.message());
  if (size > kMaxBytes) {
    throw Error(ErrorCode::InvalidArgument, path.string() + ": a picture may have 1 GiB at most");
  }
  std::vector<stbi_uc> bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    throw Error(ErrorCode::NotFound, path.string() + ": cannot be read");
  }
  return bytes;
}

}  // namespace

Picture::Picture(Size size, Colour colour) : size_(size) {
  if (size.width < 1 || size.height < 1 || size.width > kMaxSide || size.height > kMaxSide) {
    throw Error(ErrorCode::InvalidArgument, "expected sides of 1 to " + std::to_string(kMaxSide) +
                                                " pixels, got " + std::to_string(size.width) + "x" +
                                                std::to_string(size.height));
  }
  pixels_.assign(index(0, size.height), colour);
}

Picture Picture::load(const std::filesystem::path& path) {
  const std::vector<stbi_uc> bytes = read_file(path);
  Size size;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(bytes.data(), static_cast<int>(bytes.size()), &size.width, &size.height,
                            nullptr, kChannels),
      stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    throw Error(ErrorCode::InvalidArgument, path.string() +
                                                ": expected a JPEG, PNG or BMP picture: " +
                                                (reason != nullptr ? reason : "it is corrupt"));
  }
  Picture picture(size);
  std::memcpy(picture.pixels_.data(), pixels.get(), picture.pixels_.size() * kChannels);
  return picture;
}

void Picture::save_png(const std::filesystem::path& path) const {
  std::ofstream file(path, std::ios::binary);
  const auto append = [](void* stream, void* data, int size) {
    static_cast<std::ofstream*>(stream)->write(static_cast<const char*>(data), size);
  };
  const bool encoded = stbi_write_png_to_func(append, &file, size_.width, size_.height, kChannels,
                                              pixels_.data(), 0) != 0;
  file.close();
  if (!encoded || !file) throw Error(ErrorCode::Failed, path.string() + ": cannot be written");
}

}  // namespace ferrule::vision
