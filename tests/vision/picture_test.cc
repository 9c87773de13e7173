#include <bit>
#include <random>

#include "support/tensors.h"
#include "vision/pictures.h"

namespace ferrule::vision {
namespace {

using namespace samples;
using testing::fails_with;

/// Runs of every length between noise of every strength, which gives codes of every length.
Picture speckled(Size size, std::uint32_t seed) {
  std::mt19937 random(seed);
  Picture picture(size.width, size.height);
  const std::span<std::uint8_t> bytes = picture.pixels();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto draw = static_cast<std::uint32_t>(random());
    bytes[i] = static_cast<std::uint8_t>(std::countr_zero(draw) * 7);
    if (draw % 64 == 63) i += random() % 600;
  }
  return picture;
}

TEST(PictureFile, APngKeepsEveryPixel) {
  for (const Size size : {Size{1, 1}, Size{3, 2}, Size{1, 50}, Size{700, 1}, Size{700, 600}}) {
    for (const Picture& picture : {speckled(size, 1), plain(size, {}), plain(size, kWhite)}) {
      const Picture decoded = Picture::decode(picture.encode(PictureFormat::Png));
      EXPECT_EQ(size_of(decoded), size);
      EXPECT_TRUE(std::ranges::equal(decoded.pixels(), picture.pixels())) << size.width;
    }
  }
}

TEST(PictureFile, EveryCutIsRefusedAndAnyDamageIsSurvived) {
  for (const PictureFormat format : {PictureFormat::Png, PictureFormat::Jpeg}) {
    const std::vector<std::byte> file = speckled({9, 9}, 2).encode(format);
    const std::size_t end_marker = format == PictureFormat::Png ? 12 : 2;  // It holds no pixel.
    for (std::size_t at = 0; at + end_marker < file.size(); ++at) {
      EXPECT_THAT([&] { Picture::decode(std::span(file).first(at)); },
                  fails_with(ErrorCode::InvalidArgument, at < 8 ? "" : "cut short"));
      std::vector<std::byte> damaged = file;
      damaged[at] ^= std::byte{0xC0};
      try {
        Picture::decode(damaged);
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::InvalidArgument);
      }
    }
  }
}

TEST(PictureFile, SaysWhatIsWrong) {
  EXPECT_THAT([] { Picture::load("no such.png"); }, fails_with(ErrorCode::NotFound, "no such.png"));
  EXPECT_THAT([] { Picture(0, 5); }, fails_with(ErrorCode::InvalidArgument, "got 0x5"));
  EXPECT_THAT([] { Picture(1, 2, kWhite); }, fails_with(ErrorCode::InvalidArgument, "6 bytes"));
}

}  // namespace
}  // namespace ferrule::vision
