#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "ferrule/annotator.h"
#include "ferrule/error.h"
#include "vision/drawing/outline.h"
#include "vision/pictures.h"

namespace ferrule::vision {
namespace {

using namespace samples;
using ::testing::Each;

constexpr Colour kGround = {9, 9, 9};

Picture drawn(const std::vector<Detection>& detections) {
  Picture picture = plain({200, 200}, kGround);
  annotate(picture, detections);
  return picture;
}

bool has_same_pixels(const Picture& one, const Picture& other) {
  return std::ranges::equal(one.pixels(), other.pixels());
}

TEST(Annotate, OutlinesTheBoxAndWritesAboveIt) {
  Picture picture = plain({100, 100}, kGround);
  const Detection detection = {{10, 40, 90, 80}, 0.5F, 0, "star"};
  annotate(picture, {&detection, 1});
  const auto at = [&](int x, int y) { return colour_at(picture, x, y); };
  EXPECT_NE(at(10, 60), kGround);
  EXPECT_THAT((std::array{at(89, 60), at(80, 40), at(80, 79)}), Each(at(10, 60)));
  EXPECT_THAT((std::array{at(9, 60), at(50, 60), at(90, 60)}), Each(kGround));
  int ink = 0;
  for (int x = 10; x < 60; ++x) ink += at(x, 32)[0] < 128 ? 1 : 0;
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

TEST(Annotate, StaysWithinThePictureAtAnyPlace) {
  constexpr int kMost = std::numeric_limits<int>::max();
  constexpr auto kPlaces =
      std::to_array<float>({kNan, std::numeric_limits<float>::infinity(), -1e30F, 1e6F, -5e5F,
                            -3.5F, 0, 1e-30F, 7.25F, 20, 21, 33});
  constexpr auto kStarts = std::to_array({-kMost - 1, -30, -3, 0, 19, 20, kMost});
  std::mt19937 random(1);
  const auto any = [&](const auto& values) { return values[random() % values.size()]; };
  const Annotator annotator(ClassNames{{0, "a"}});
  for (int round = 0; round < 500; ++round) {
    Detection detection = {
        {any(kPlaces), any(kPlaces), any(kPlaces), any(kPlaces)}, any(kPlaces), any(kStarts), "a"};
    for (int i = 0; i < 17; ++i) detection.keypoints.push_back({any(kPlaces), any(kPlaces)});
    const int width = static_cast<int>(random() % 40);
    detection.mask = {any(kStarts), any(kStarts), width, 35,
                      std::vector<std::uint8_t>(width * 35, 1)};
    if (round % 2 == 0) {
      detection.rotated_box = {any(kPlaces), any(kPlaces), any(kPlaces), any(kPlaces),
                               any(kPlaces)};
    }
    Picture picture(20, 21);
    annotator.draw(picture, {&detection, 1});
    ASSERT_FALSE(has_same_pixels(picture, Picture(20, 21)));  // The tag always shows.
  }
}

TEST(Annotate, TintsJustTheMasksPixelsHalfway) {
  std::mt19937 random(2);
  Mask mask = {-7, 150, 260, 60};
  while (mask.pixels.size() < 260 * 60) {
    mask.pixels.resize(mask.pixels.size() + random() % 70, static_cast<std::uint8_t>(random() % 3));
  }
  mask.pixels.resize(260 * 60);
  const Picture picture = drawn({{.box = {10, 40, 90, 80}, .mask = mask}});
  Colour tinted = colour_at(picture, 10, 60);
  for (std::uint8_t& channel : tinted) channel = static_cast<std::uint8_t>((channel + 10) / 2);
  for (int y = 140; y < 200; ++y) {
    for (int x = 0; x < 200; ++x) {
      const bool is_covered = y >= 150 && mask.pixels[(y - 150) * 260 + x + 7] != 0;
      ASSERT_EQ(colour_at(picture, x, y), is_covered ? tinted : kGround) << x << ", " << y;
    }
  }
}

TEST(Annotate, RefusesAMaskThatDoesNotFillItsWindow) {
  for (const Mask& mask :
       {Mask{0, 0, 2, 2, {1, 1, 1}}, Mask{0, 0, -1, -1, {1}}, Mask{0, 0, 65536, 65536}}) {
    EXPECT_THROW(drawn({{.mask = mask}}), Error);
  }
}

TEST(Annotate, DrawsARotatedBoxInPlaceOfTheUprightOne) {
  const RotatedBox rotated = {100, 120, 100, 40, 0.5F};
  const Picture picture = drawn({{.box = {40, 70, 160, 170}, .rotated_box = rotated}});
  const auto at = [&](float along, float across) {
    return colour_at(picture,
                     static_cast<int>(100 + along * std::cos(0.5F) - across * std::sin(0.5F)),
                     static_cast<int>(120 + along * std::sin(0.5F) + across * std::cos(0.5F)));
  };
  EXPECT_THAT((std::array{at(50, 0), at(-50, 0), at(0, 20), at(0, -20)}),
              Each(::testing::Ne(kGround)));
  EXPECT_THAT((std::array{at(0, 0), at(46, 0), at(54, 0), colour_at(picture, 40, 169)}),
              Each(kGround));
}

TEST(Annotate, JoinsThoseOfAPersonsKeypointsThatAreSeen) {
  Detection person = {.keypoints = std::vector<Keypoint>(17, {100, 190, 0.5F})};
  person.keypoints[5] = {50, 100, 0.9F};   // The left shoulder,
  person.keypoints[7] = {150, 100, 0.9F};  // elbow,
  person.keypoints[16] = {50, 150, 0.9F};  // and the right ankle.
  for (const bool is_joined : {true, false}) {
    const Picture picture = drawn({person});
    const auto is_marked = [&](int x, int y) { return colour_at(picture, x, y) != kGround; };
    EXPECT_TRUE(is_marked(50, 102) && is_marked(150, 102) && is_marked(50, 152));
    EXPECT_FALSE(is_marked(100, 190) || is_marked(50, 125) || is_marked(125, 145));
    EXPECT_EQ(is_marked(100, 100), is_joined);
    person.keypoints.push_back({.score = 0});
  }
}

TEST(Annotate, ListsTheTagsOfOnePlaceInOrder) {
  std::vector<Detection> classes;
  std::vector<Colour> expected;
  for (int label = 0; label < 5; ++label) {
    classes.push_back({{0, 0, 200, 200}, 0.2F, label, "name"});
    expected.push_back(colour_at(drawn({classes.back()}), 0, 0));
  }
  expected.push_back(kGround);
  const Picture picture = drawn(classes);
  std::vector<Colour> column;
  for (int y = 0; y < 190; ++y) column.push_back(colour_at(picture, 2, y));
  column.erase(std::unique(column.begin(), column.end()), column.end());
  EXPECT_EQ(column, expected);
}

TEST(Annotator, DrawsTheSameFromAnyThreadAndForAnyName) {
  const std::vector<Detection> detections = {{{10, 40, 90, 80}, 0.5F, 0, "told"},
                                             {{10, 90, 90, 120}, 0.25F, 1, "untold"},
                                             {{10, 150, 90, 180}, 1, 2, "class 2"}};
  const Annotator annotator(ClassNames{{0, "told"}, {1, "unused"}});
  EXPECT_THAT(annotator.warnings(), ::testing::IsEmpty());
  std::vector<Picture> pictures(4, plain({200, 200}, kGround));
  std::vector<std::thread> threads;
  for (Picture& picture : pictures) {
    threads.emplace_back([&, target = &picture] { annotator.draw(*target, detections); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Picture& picture : pictures) EXPECT_TRUE(has_same_pixels(picture, drawn(detections)));
}

TEST(Annotator, WarnsOfANameInNoFontAndDrawsItsNumber) {
  std::vector<Detection> detections = {
      {{10, 40, 90, 80}, 0.5F, 7, "a\xF1\x90\x80\x80"}};  // Unassigned.
  Picture picture = plain({200, 200}, kGround);
  EXPECT_THAT(annotate(picture, detections),
              ::testing::ElementsAre(::testing::HasSubstr(detections[0].name)));
  for (const char* name : {"class 7", "", " \n"}) {
    detections[0].name = name;
    EXPECT_TRUE(has_same_pixels(picture, drawn(detections)));
  }
}

TEST(Rasterizer, CoversEachPixelByItsShareOfATriangle) {
  constexpr Size kArea = {9, 7};
  constexpr int kSamples = 32;
  std::mt19937 random(3);
  const auto place = [&] { return static_cast<float>(random() % 200) / 8 - 8; };
  Rasterizer rasterizer(kArea);
  for (int round = 0; round < 40; ++round) {
    Outline outline;
    add_polygon(outline,
                std::to_array<Point>({{place(), place()}, {place(), place()}, {place(), place()}}));
    std::vector<int> got(kArea.area());
    rasterizer.fill(outline, [&](int x, int y, std::span<const std::uint8_t> coverage) {
      std::ranges::copy(coverage, got.begin() + y * kArea.width + x);
    });
    std::vector<double> expected(kArea.area());
    for (int row = 0; row < kArea.height * kSamples; ++row) {
      for (int column = 0; column < kArea.width * kSamples; ++column) {
        const double x = (column + 0.503) / kSamples;
        const double y = (row + 0.501) / kSamples;
        int sides = 0;
        for (const auto& [from, to] : outline) {
          sides += (to.x - from.x) * (y - from.y) > (to.y - from.y) * (x - from.x) ? 1 : -1;
        }
        if (std::abs(sides) != 3) continue;
        expected[row / kSamples * kArea.width + column / kSamples] += 255.0 / kSamples / kSamples;
      }
    }
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_NEAR(got[i], expected[i], 255.0 / kSamples) << "round " << round << ", pixel " << i;
    }
  }
}

}  // namespace
}  // namespace ferrule::vision
