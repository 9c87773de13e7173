#include <array>
#include <bit>
#include <filesystem>
#include <fstream>
#include <limits>
#include <thread>
#include <tuple>

#include "base/system.h"
#include "ferrule/detector.h"
#include "support/model_builder.h"
#include "support/tensors.h"
#include "vision/candidates.h"
#include "vision/floats.h"
#include "vision/pictures.h"
#include "vision/placing.h"

namespace ferrule::vision {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::FloatEq;
using ::testing::IsEmpty;
using namespace samples;

Placing letterbox(Size picture, Size canvas, int stride = 0) {
  return {picture, {canvas, Canvas::Fit::Letterbox, stride}};
}

Tensor planes(const Placing& placing, const Picture& picture, DataType type = DataType::Float32) {
  return planes_of(std::array{Placed{&picture, placing}}, type);
}

/// The first channel of a letterboxed picture, from 0 to 255.
std::vector<long> reds(const Picture& picture, Size canvas) {
  const Tensor tensor = planes(letterbox(size_of(picture), canvas), picture);
  std::vector<long> values;
  for (const float value : tensor.data<float>().first(tensor.size() / 3)) {
    values.push_back(std::lround(value * 255));
  }
  return values;
}

TEST(Letterbox, GivesPlanesOfRedGreenAndBlue) {
  const Tensor tensor = planes(letterbox({1, 1}, {2, 1}), plain({1, 1}, {255, 0, 51}));
  constexpr float kGrey = 114 / 255.0F;
  EXPECT_TRUE(testing::is_close(
      tensor, Tensor::from<float>({1, 3, 1, 2}, {1, kGrey, 0, kGrey, 0.2F, kGrey})));
}

TEST(Letterbox, PutsTheOddPixelOfPaddingLast) {
  EXPECT_THAT(reds(plain({1, 1}, kWhite), {4, 1}), ElementsAre(114, 255, 114, 114));
  EXPECT_THAT(reds(plain({1, 1}, kWhite), {1, 4}), ElementsAre(114, 255, 114, 114));
}

TEST(Letterbox, RoundsHalvesToEvenAndNeverToNothing) {
  const auto width = [](int source) {
    return std::ranges::count(reds(plain({source, 2}, kWhite), {8, 1}), 255);
  };
  EXPECT_EQ(width(5), 2);
  EXPECT_EQ(width(7), 4);
  EXPECT_EQ(width(1), 1);
}

TEST(Letterbox, InterpolatesBetweenPixelCentres) {
  Picture ramp(2, 1);
  ramp.pixels()[3] = 200;
  EXPECT_THAT(reds(ramp, {4, 2}), ElementsAre(0, 50, 150, 200, 0, 50, 150, 200));
}

TEST(Letterbox, ShrinksWithoutAntialiasing) {
  Picture picture(3, 3);
  picture.pixels()[12] = 255;  // The middle pixel.
  EXPECT_THAT(reds(picture, {1, 1}), ElementsAre(255));
}

TEST(Letterbox, RestoresBoxesAndCutsThemAtTheEdges) {
  const Placing placing = letterbox({200, 100}, {100, 100});
  EXPECT_THAT(placing.restore({10, 35, 50, 50}),
              FieldsAre(FloatEq(20), FloatEq(20), FloatEq(100), FloatEq(50)));
  EXPECT_THAT(placing.restore({-5, 0, 120, 100}), FieldsAre(0, 0, 200, 100));
}

TEST(Letterbox, ShedsWholeStridesOfGrey) {
  EXPECT_THAT(planes(letterbox({100, 30}, {64, 64}, 16), Picture(100, 30)).shape(),
              ElementsAre(1, 3, 32, 64));
}

TEST(Placing, KeepsTheProportionsOfDetr) {
  const auto shape = [](Size size) {
    const Placing placing(size,
                          {.size = {80, 80}, .fit = Canvas::Fit::ShorterSide, .antialias = true});
    return planes(placing, Picture(size.width, size.height), DataType::Float16).shape();
  };
  EXPECT_THAT(shape({64, 48}), ElementsAre(1, 3, 80, 106));
  EXPECT_THAT(shape({100, 200}), ElementsAre(1, 3, 133, 66));
  EXPECT_THAT(shape({4000, 1}), ElementsAre(1, 3, 1, 133));
}

TEST(Floats, EveryFiniteHalfComesBack) {
  EXPECT_EQ(to_half(1).bits, 0x3C00);
  EXPECT_EQ(to_half(-0.1F).bits, 0xAE66);
  EXPECT_EQ(to_half(1.99999F).bits, 0x4000);
  std::vector<Float16> halves;
  for (std::uint16_t bits = 0; bits < 0x7C00; ++bits) halves.push_back({bits});
  const Tensor floats = as_float32(Tensor::from({std::ssize(halves)}, halves));
  for (const Float16 half : halves)
    ASSERT_EQ(to_half(floats.data<float>()[half.bits]).bits, half.bits);
}

TEST(Boxes, IntersectionOverUnion) {
  EXPECT_FLOAT_EQ(intersection_over_union({0, 0, 2, 2}, {1, 1, 3, 3}), 1 / 7.0F);
  EXPECT_EQ(intersection_over_union({0, 0, 1, 1}, {2, 2, 3, 3}), 0);
  EXPECT_EQ(intersection_over_union({1, 1, 1, 1}, {1, 1, 1, 1}), 0);
}

auto scores(float score) { return Field(&Candidate::score, score); }

TEST(Boxes, SuppressionIsGreedyAndWithinAClass) {
  // The second overlaps both of its neighbours, but once it is gone it suppresses nothing.
  const std::vector<Candidate> candidates = {{{4, 0, 14, 1}, 0.7F, 0},
                                             {{2, 0, 12, 1}, 0.8F, 0},
                                             {{0, 0, 10, 1}, 0.9F, 0},
                                             {{0, 0, 10, 1}, 0.6F, 1}};
  EXPECT_THAT(suppress(candidates, 0.5F, 10),
              ElementsAre(scores(0.9F), scores(0.7F), scores(0.6F)));
  EXPECT_THAT(suppress(candidates, 0.5F, 2), ElementsAre(scores(0.9F), scores(0.7F)));
  EXPECT_EQ(suppress(candidates, 0.7F, 10).size(), 4U);
}

TEST(Yolo, KeepsEachFiniteBoxWithItsBestClass) {
  const Tensor output = Tensor::from<float>({1, 6, 4}, {10,   1,    kNan, 1,     //
                                                        20,   1,    1,    1,     //
                                                        4,    1,    1,    1,     //
                                                        8,    1,    1,    1,     //
                                                        0.3F, 0.2F, 0.9F, kNan,  //
                                                        0.6F, 0.1F, 0.1F, kNan});
  EXPECT_THAT(read_candidates(Layout::YoloV8, {&output, 1}, {1, 1}, 0.25F),
              ElementsAre(FieldsAre(FieldsAre(8, 16, 12, 24), 0.6F, 1, 0)));
}

TEST(Candidates, NoShapeIsReadOutOfBounds) {
  const std::vector<Shape> shapes = {{},        {1, 6},    {1, 0, 6}, {1, 6, 0}, {1, 2, 4},
                                     {1, 2, 6}, {2, 6, 6}, {1, 2},    {1, 7, 7}, {1, 0, 4}};
  int accepted = 0;
  for (const std::string_view name : kLayoutNames) {
    for (const Shape& first : shapes) {
      for (const Shape& rest : shapes) {
        std::vector<Tensor> outputs = {Tensor(DataType::Float32, first)};
        for (; outputs.size() <= 3; outputs.emplace_back(DataType::Float32, rest)) {
          try {
            EXPECT_THAT(read_candidates(layout_named(name), outputs, {1, 1}, 0.5F), IsEmpty());
            ++accepted;
          } catch (const Error& error) {
            EXPECT_EQ(error.code(), ErrorCode::Unsupported);
          }
        }
      }
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST(Detector, ReadsTheConfigBesideItsModel) {
  testing::ModelBuilder model;
  model.input("pixel_values", DataType::Float32, {1, 3, 8, 8});
  model.output(model.constant(Tensor(DataType::Float32, {1, 300, 80}), "logits"));
  model.output(model.constant(Tensor(DataType::Float32, {1, 300, 4}), "pred_boxes"));
  const std::filesystem::path folder =
      ::testing::TempDir() + "ferrule-" + std::to_string(process_id());
  std::filesystem::create_directories(folder);
  const std::filesystem::path path = folder / "model.onnx";
  const auto bytes = model.bytes();
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  EXPECT_EQ(Detector(path).layout(), "hf-rtdetr");

  std::ofstream(folder / "config.json") << R"({"model_type": "deformable_detr"})";
  const auto is_refused = fails_with(ErrorCode::Unsupported, "deformable_detr");
  EXPECT_THAT([&] { Detector{path}; }, is_refused);
  EXPECT_THAT([&] { Detector(Session(path), {.model_folder = folder}); }, is_refused);
  std::filesystem::remove_all(folder);
}

TEST(Detector, FindsTheSameFromManyThreadsAndEverySource) {
  const std::filesystem::path demo = "demo";  // The test runs in the root of the project.
  const std::filesystem::path path = demo / "pictures" / "tall.jpg";
  const Detector detector(demo / "shapes.onnx");
  EXPECT_EQ(detector.layout(), "yolov8");
  const std::vector<Detection> expected = detector.detect(path);
  ASSERT_EQ(expected.size(), 4U);

  const Picture picture = Picture::load(path);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      const std::vector<Detection> found =
          thread % 2 == 0 ? detector.detect(picture)
                          : detector.detect(picture.encode(PictureFormat::Png));
      ASSERT_EQ(found.size(), expected.size());
      for (std::size_t i = 0; i < found.size(); ++i) {
        const Detection& each = expected[i];
        const auto [left, top, right, bottom] = each.box;
        EXPECT_THAT(found[i].box, FieldsAre(left, top, right, bottom));
        EXPECT_EQ(std::tie(found[i].score, found[i].label, found[i].name),
                  std::tie(each.score, each.label, each.name));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();

  EXPECT_THAT([&] { detector.detect(picture, {.cancelled = [] { return true; }}); },
              fails_with(ErrorCode::Cancelled, ""));
  EXPECT_THAT([&] { Detector(detector.session(), {.confidence = kNan}); },
              fails_with(ErrorCode::InvalidArgument, "confidence"));
  detector.session().close();
  EXPECT_THAT([&] { detector.detect(picture); }, fails_with(ErrorCode::Closed, ""));
}

}  // namespace
}  // namespace ferrule::vision
