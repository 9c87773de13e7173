#include <gmock/gmock.h>

#include "ferrule/annotator.h"
#include "vision/pictures.h"

namespace ferrule::vision {
namespace {

using namespace samples;
using ::testing::Each;

TEST(Annotate, OutlinesTheBoxAndWritesAboveIt) {
  constexpr Colour kGround = {9, 9, 9};
  Picture picture = plain({100, 100}, kGround);
  const Detection detection = {{10, 40, 90, 80}, 0.5F, 0, "star"};
  annotate(picture, {&detection, 1});
  const auto at = [&](int x, int y) { return colour_at(picture, x, y); };
  EXPECT_NE(at(10, 60), kGround);
  EXPECT_THAT((std::array{at(89, 60), at(80, 40), at(80, 79)}), Each(at(10, 60)));
  EXPECT_THAT((std::array{at(9, 60), at(50, 60), at(90, 60)}), Each(kGround));
  int ink = 0;
  for (int x = 10; x < 60; ++x) ink += at(x, 34) == Colour{} ? 1 : 0;
  EXPECT_GT(ink, 5);
}

TEST(Annotate, TakesAnyDetectionOnAnyPicture) {
  Picture picture(1, 1);
  const std::vector<Detection> detections = {
      {{0, 0, 1, 1}, 1e30F, 12345, "\xE6\x98\x9F\n\x7F" + std::string(1000, '#')},
      {{kNan, -1e30F, 1e30F, kNan}, kNan, -1, ""}};
  annotate(picture, detections);
  EXPECT_NE(colour_at(picture, 0, 0), Colour{});
}

}  // namespace
}  // namespace ferrule::vision
