#include <filesystem>
#include <fstream>
#include <limits>

#include "support/tensors.h"
#include "vision/annotate.h"
#include "vision/letterbox.h"
#include "vision/metadata.h"
#include "vision/yolo.h"

namespace ferrule::vision {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::FloatEq;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr Colour kWhite = {255, 255, 255};

/// The first channel of a letterboxed picture, from 0 to 255.
std::vector<long> reds(const Picture& picture, Size canvas) {
  const Tensor tensor = Letterbox(picture.size(), canvas).fit(picture);
  std::vector<long> values;
  for (const float value : tensor.data<float>().first(tensor.size() / 3)) {
    values.push_back(std::lround(value * 255));
  }
  return values;
}

TEST(Letterbox, GivesPlanesOfRedGreenAndBlue) {
  const Tensor tensor = Letterbox({1, 1}, {2, 1}).fit(Picture({1, 1}, {255, 0, 51}));
  constexpr float kGrey = 114 / 255.0F;
  EXPECT_TRUE(testing::is_close(
      tensor, Tensor::from<float>({1, 3, 1, 2}, {1, kGrey, 0, kGrey, 0.2F, kGrey})));
}

TEST(Letterbox, PutsTheOddPixelOfPaddingLast) {
  EXPECT_THAT(reds(Picture({1, 1}, kWhite), {4, 1}), ElementsAre(114, 255, 114, 114));
  EXPECT_THAT(reds(Picture({1, 1}, kWhite), {1, 4}), ElementsAre(114, 255, 114, 114));
}

TEST(Letterbox, RoundsHalvesToEvenAndNeverToNothing) {
  const auto width = [](int source) {
    return std::ranges::count(reds(Picture({source, 2}, kWhite), {8, 1}), 255);
  };
  EXPECT_EQ(width(5), 2);
  EXPECT_EQ(width(7), 4);
  EXPECT_EQ(width(1), 1);
}

TEST(Letterbox, InterpolatesBetweenPixelCentres) {
  Picture ramp({2, 1});
  ramp.at(1, 0) = {200, 0, 0};
  EXPECT_THAT(reds(ramp, {4, 2}), ElementsAre(0, 50, 150, 200, 0, 50, 150, 200));
}

TEST(Letterbox, ShrinksWithoutAntialiasing) {
  Picture picture({3, 3});
  picture.at(1, 1) = kWhite;
  EXPECT_THAT(reds(picture, {1, 1}), ElementsAre(255));
}

TEST(Letterbox, RestoresBoxesAndCutsThemAtTheEdges) {
  const Letterbox letterbox({200, 100}, {100, 100});
  EXPECT_THAT(letterbox.restore({10, 35, 50, 50}),
              FieldsAre(FloatEq(20), FloatEq(20), FloatEq(100), FloatEq(50)));
  EXPECT_THAT(letterbox.restore({-5, 0, 120, 100}), FieldsAre(0, 0, 200, 100));
}

TEST(Boxes, IntersectionOverUnion) {
  EXPECT_FLOAT_EQ(intersection_over_union({0, 0, 2, 2}, {1, 1, 3, 3}), 1 / 7.0F);
  EXPECT_EQ(intersection_over_union({0, 0, 1, 1}, {2, 2, 3, 3}), 0);
  EXPECT_EQ(intersection_over_union({1, 1, 1, 1}, {1, 1, 1, 1}), 0);
}

auto scores(float score) { return Field(&Detection::score, score); }

TEST(Boxes, SuppressionIsGreedyAndWithinAClass) {
  // The second overlaps both of its neighbours, but once it is gone it suppresses nothing.
  const std::vector<Detection> candidates = {{{4, 0, 14, 1}, 0.7F, 0},
                                             {{2, 0, 12, 1}, 0.8F, 0},
                                             {{0, 0, 10, 1}, 0.9F, 0},
                                             {{0, 0, 10, 1}, 0.6F, 1}};
  EXPECT_THAT(suppress(candidates, 0.5F, 10),
              ElementsAre(scores(0.9F), scores(0.7F), scores(0.6F)));
  EXPECT_THAT(suppress(candidates, 0.5F, 2), ElementsAre(scores(0.9F), scores(0.7F)));
  EXPECT_EQ(suppress(candidates, 0.7F, 10).size(), 4U);
}

TEST(Yolo, KeepsEachFiniteBoxWithItsBestClass) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Tensor output = Tensor::from<float>({1, 6, 4}, {10,   1,    kNan, 1,     //
                                                        20,   1,    1,    1,     //
                                                        4,    1,    1,    1,     //
                                                        8,    1,    1,    1,     //
                                                        0.3F, 0.2F, 0.9F, kNan,  //
                                                        0.6F, 0.1F, 0.1F, kNan});
  EXPECT_THAT(decode_yolov8(output, 2, 0.25F),
              ElementsAre(FieldsAre(FieldsAre(8, 16, 12, 24), 0.6F, 1)));
}

TEST(Yolo, RefusesOtherLayouts) {
  const auto decode = [](const Shape& shape, std::size_t classes) {
    return [=] { decode_yolov8(Tensor(DataType::Float32, shape), classes, 0.25F); };
  };
  EXPECT_THAT(decode({1, 300, 6}, 0), fails_with(ErrorCode::Unsupported, "float32 [1, 300, 6]"));
  EXPECT_THAT(decode({1, 56, 100}, 1), fails_with(ErrorCode::Unsupported, "4 + 1 classes"));
  EXPECT_THAT(decode({1, 4, 100}, 0), fails_with(ErrorCode::Unsupported, "[1, 4, 100]"));
  EXPECT_THAT(decode({1, 1000}, 0), fails_with(ErrorCode::Unsupported, "[1, 1000]"));
}

TEST(Metadata, ReadsClassNames) {
  EXPECT_THAT(parse_class_names(R"({0: 'a, b', 2: "it's", 3: 'c\'s\\'})"),
              ElementsAre(Pair(0, "a, b"), Pair(2, "it's"), Pair(3, "c's\\")));
  EXPECT_THAT(parse_class_names("['a', 'b']"), ElementsAre(Pair(0, "a"), Pair(1, "b")));
}

TEST(Metadata, FindsNoNamesInAnyCutOfALiteral) {
  const std::string_view whole = R"({0: 'a\'', 1: "b"})";
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(parse_class_names(whole.substr(0, length)), IsEmpty()) << length;
  }
}

TEST(Metadata, ReadsHeightThenWidth) {
  EXPECT_EQ(parse_size("[480, 640]"), (Size{.width = 640, .height = 480}));
  EXPECT_FALSE(parse_size("[480]"));
  EXPECT_FALSE(parse_size("[99999999999, 1]"));
}

TEST(Annotate, OutlinesTheBoxAndWritesAboveIt) {
  constexpr Colour kGround = {9, 9, 9};
  Picture picture({100, 100}, kGround);
  const Detection detection = {{10, 40, 90, 80}, 0.5F, 0};
  draw_box(picture, detection);
  draw_tag(picture, detection, "star");
  const Colour line = picture.at(10, 60);
  EXPECT_NE(line, kGround);
  EXPECT_THAT((std::array{picture.at(89, 60), picture.at(80, 40), picture.at(80, 79)}), Each(line));
  EXPECT_THAT((std::array{picture.at(9, 60), picture.at(50, 60), picture.at(90, 60)}),
              Each(kGround));
  int ink = 0;
  for (int x = 10; x < 60; ++x) ink += picture.at(x, 34) == Colour{} ? 1 : 0;
  EXPECT_GT(ink, 5);
}

TEST(Annotate, TakesAnyNameOnAnyPicture) {
  Picture picture({1, 1});
  draw_tag(picture, {{0, 0, 1, 1}, 1e30F, 12345}, "\xE6\x98\x9F\n\x7F" + std::string(1000, '#'));
  EXPECT_NE(picture.at(0, 0), Colour{});
}

class PictureFile : public ::testing::Test {
 protected:
  ~PictureFile() override { std::filesystem::remove(path_); }

  const std::filesystem::path path_ =
      ::testing::TempDir() + "ferrule-" + std::to_string(std::random_device()()) + ".png";
};

TEST_F(PictureFile, KeepsEveryPixel) {
  Picture picture({3, 2}, {1, 2, 3});
  picture.at(2, 1) = {250, 128, 0};
  picture.save_png(path_);
  const Picture loaded = Picture::load(path_);
  ASSERT_EQ(loaded.size(), picture.size());
  for (int i = 0; i < 6; ++i) EXPECT_EQ(loaded.at(i % 3, i / 3), picture.at(i % 3, i / 3));
}

TEST_F(PictureFile, SaysWhatIsWrong) {
  const auto load = [&] { Picture::load(path_); };
  EXPECT_THAT(load, fails_with(ErrorCode::NotFound, path_.string()));
  std::ofstream(path_) << "";
  EXPECT_THAT(load, fails_with(ErrorCode::InvalidArgument, "expected a JPEG, PNG or BMP"));
  EXPECT_THAT([&] { Picture({1, 1}).save_png(path_ / "below.png"); },
              fails_with(ErrorCode::Failed, "cannot be written"));
  EXPECT_THAT([] { Picture({0, 5}); }, fails_with(ErrorCode::InvalidArgument, "got 0x5"));
}

}  // namespace
}  // namespace ferrule::vision
