#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numbers>
#include <random>
#include <thread>
#include <tuple>

#include "base/system.h"
#include "ferrule/detector.h"
#include "support/model_builder.h"
#include "support/tensors.h"
#include "vision/candidates.h"
#include "vision/decoding.h"
#include "vision/floats.h"
#include "vision/pictures.h"
#include "vision/placing.h"
#include "vision/resize.h"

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
  EXPECT_THAT(placing.restore(Box{10, 35, 50, 50}),
              FieldsAre(FloatEq(20), FloatEq(20), FloatEq(100), FloatEq(50)));
  EXPECT_THAT(placing.restore(Box{-5, 0, 120, 100}), FieldsAre(0, 0, 200, 100));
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

Picture noise_of(Size size, std::mt19937& random) {
  Picture picture(size.width, size.height);
  const bool is_harsh = random() % 2 == 0;
  for (std::uint8_t& byte : picture.pixels()) byte = is_harsh ? random() % 2 * 255 : random() % 256;
  return picture;
}

/// OpenCV's arithmetic, a byte at a time.
int plain_bilinear(const Picture& picture, Size size, int x, int y, int channel) {
  const auto between = [](int at, int source, int scaled) {
    const auto centre =
        static_cast<float>(std::clamp((at + 0.5) * source / scaled - 0.5, 0.0, source - 1.0));
    const int first = static_cast<int>(centre);
    const long weight = std::lrint((centre - static_cast<float>(first)) * 2048);
    return std::tuple(first, std::min(first + 1, source - 1), static_cast<int>(weight));
  };
  const auto part = [&](int row, int weight) {
    const auto [left, right, share] = between(x, picture.width(), size.width);
    const int across = colour_at(picture, left, row)[channel] * (2048 - share) +
                       colour_at(picture, right, row)[channel] * share;
    return ((across >> 4) * weight) >> 16;
  };
  const auto [upper, lower, share] = between(y, picture.height(), size.height);
  return (part(upper, 2048 - share) + part(lower, share) + 2) >> 2;
}

TEST(Resizing, HasTheBitsOfThePlainLoop) {
  std::mt19937 random(1);
  const auto side = [&] { return static_cast<int>(1 + random() % (random() % 4 == 0 ? 3 : 70)); };
  for (int round = 0; round < 200; ++round) {
    const Size size = {side(), side()};
    const int whole = round % 4;  // Whole ratios have weights of 0.
    const Picture picture =
        noise_of(whole == 0 || round > 20 ? Size{side(), side()}
                                          : Size{size.width * whole, size.height * whole},
                 random);
    const Picture scaled = resize_bilinear(picture, size);
    for (int i = 0; i < std::ssize(scaled.pixels()); ++i) {
      ASSERT_EQ(scaled.pixels()[i],
                plain_bilinear(picture, size, i / 3 % size.width, i / 3 / size.width, i % 3));
    }
  }
}

TEST(Placing, PaintsWhatItsPlanesHold) {
  std::mt19937 random(2);
  for (const Canvas::Fit fit : {Canvas::Fit::Letterbox, Canvas::Fit::Crop}) {
    for (const Size size : {Size{50, 21}, {9, 70}, {37, 37}, {Picture::kMaxSide, 1}}) {
      const Picture picture = noise_of(size, random);
      const Placing placing(size, {{37, 37}, fit, 0, fit == Canvas::Fit::Crop});
      Picture canvas(37, 37);
      placing.paint(picture, canvas.pixels());
      const Tensor levels = planes(placing, picture);
      for (std::size_t i = 0; i < levels.size(); ++i) {
        ASSERT_EQ(levels.data<float>()[i % 3 * 37 * 37 + i / 3], canvas.pixels()[i] / 255.0F);
      }
    }
  }
}

TEST(Floats, KeepSignsAndTurnInfinityIntoNan) {
  const std::vector<Float16> halves = {{0xBC00}, {0x8001}, {0x7C00}, {0xFE00}};
  const Tensor floats = as_float32(Tensor::from({4}, halves));
  const std::span<const float> values = floats.data<float>();
  EXPECT_THAT(std::vector(values.begin(), values.end()),
              ElementsAre(-1, -0x1p-24F, ::testing::IsNan(), ::testing::IsNan()));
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

std::vector<std::size_t> rows_of(const std::vector<Candidate>& candidates) {
  std::vector<std::size_t> rows(candidates.size());
  std::ranges::transform(candidates, rows.begin(), &Candidate::row);
  return rows;
}

TEST(Boxes, SuppressionIsThatOfThePlainLoop) {
  std::mt19937 random(3);
  const auto below = [&](int end) { return static_cast<float>(random() % end); };
  std::vector<Candidate> all;
  for (std::size_t row = 0; row < 2000; ++row) {
    const Point at = {below(60), below(60)};
    all.push_back({{at.x, at.y, at.x + below(30), at.y + below(30)},
                   below(50) / 50,
                   static_cast<int>(below(3)),
                   row});
  }
  std::vector<Candidate> sorted = all;
  std::ranges::stable_sort(sorted, std::greater(), &Candidate::score);
  for (const float limit : {0.0F, 0.3F, 0.7F, 1.0F}) {
    std::vector<Candidate> kept;
    for (const Candidate& each : sorted) {
      const auto covers = [&](const Candidate& better) {
        return better.label == each.label && intersection_over_union(better.box, each.box) > limit;
      };
      if (kept.size() < 300 && std::ranges::none_of(kept, covers)) kept.push_back(each);
    }
    EXPECT_EQ(rows_of(suppress(all, limit, 300)), rows_of(kept));
  }
}

TEST(Boxes, ProbabilisticOverlap) {
  constexpr float kQuarter = std::numbers::pi_v<float> / 2;
  const auto of_distance = [](float bhattacharyya) {
    return 1 - std::sqrt(1 - std::exp(-bhattacharyya));
  };
  EXPECT_NEAR(probabilistic_overlap({5, 5, 12, 6, 0.3F}, {5, 5, 6, 12, 0.3F + kQuarter}), 1, 1e-3);
  // Variances of 12 and 3. A shift counts by the variance along it.
  EXPECT_NEAR(probabilistic_overlap({0, 0, 12, 6, 0}, {6, 0, 12, 6, 0}), of_distance(0.375F), 1e-6);
  EXPECT_NEAR(probabilistic_overlap({0, 0, 12, 6, kQuarter / 2}, {3, 3, 12, 6, kQuarter / 2}),
              of_distance(0.1875F), 1e-6);
  EXPECT_NEAR(probabilistic_overlap({0, 0, 12, 6, 0}, {0, 0, 12, 6, kQuarter}),
              of_distance(std::log(1.25F)), 1e-6);
  EXPECT_EQ(probabilistic_overlap({0, 0, 12, 6, 0}, {500, 0, 12, 6, 0}), 0);
}

TEST(Boxes, ARotatedBoxThatIsSuppressedStillSuppresses) {
  const std::vector<Candidate> row = {{{0, 0, 12, 6}, 0.9F, 0, 0},
                                      {{2, 0, 14, 6}, 0.8F, 0, 1},
                                      {{4, 0, 16, 6}, 0.7F, 0, 2},
                                      {{0, 0, 12, 6}, 0.6F, 0, 3},
                                      {{0, 0, 12, 6}, 0.5F, 1, 4}};
  const std::array<float, 5> angles = {0, 0, 0, 1.5F, 0};
  EXPECT_THAT(rows_of(suppress_rotated(row, angles, 0.7F, 10)), ElementsAre(0, 3, 4));
}

TEST(Yolo, ReadsColumnsAsThePlainLoopDoes) {
  std::mt19937 random(4);
  constexpr std::size_t kClasses = 5;
  for (const std::size_t boxes : {1, 17, 1024, 2100}) {
    Tensor output(DataType::Float32, {1, 4 + kClasses + 1, static_cast<std::int64_t>(boxes)});
    const std::span<float> values = output.data<float>();
    std::ranges::fill(values, 9.0F);
    const std::span<float> all_scores = values.subspan(4 * boxes, kClasses * boxes);
    for (float& score : all_scores) {
      score = random() % 20 == 0 ? kNan : static_cast<float>(random() % 9) / 8;
    }
    std::vector<std::tuple<float, int, std::size_t>> expected;
    for (std::size_t box = 0; box < boxes; ++box) {
      std::tuple best(0.75F, -1, box);
      for (std::size_t label = 0; label < kClasses; ++label) {
        const float score = all_scores[label * boxes + box];
        if (score > std::get<0>(best)) best = {score, static_cast<int>(label), box};
      }
      if (std::get<1>(best) >= 0) expected.push_back(best);
    }
    const auto read = [&] {
      std::vector<std::tuple<float, int, std::size_t>> found;
      for (const Candidate& each :
           read_candidates(Layout::YoloV8, {&output, 1}, {1, 1}, 0.75F, {Task::Obb, 1})) {
        found.emplace_back(each.score, each.label, each.row);
      }
      return found;
    };
    EXPECT_EQ(read(), expected);
    for (const float wrong : {-1.0F, 2.0F}) {
      all_scores.back() = wrong;
      EXPECT_THAT(read, fails_with(ErrorCode::Unsupported, "scores from 0 to 1"));
    }
  }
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

TEST(Decoding, NoShapeIsReadOutOfBoundsForAnyTask) {
  const std::vector<Shape> shapes = {
      {1},       {1, 0},    {1, 3},       {1, 0, 8},    {1, 8, 0},    {1, 2, 2},   {1, 7, 7},
      {1, 8, 8}, {1, 9, 9}, {1, 2, 0, 3}, {1, 2, 1, 1}, {1, 3, 2, 2}, {1, 2, 7, 5}};
  const Placing placing = letterbox({13, 5}, {8, 8});
  std::size_t found = 0;
  for (const Head head : {Head{Task::Segment, 2}, Head{Task::Pose, 3, 3}, Head{Task::Pose, 2, 2},
                          Head{Task::Obb, 1}, Head{Task::Classify}}) {
    for (const std::string_view name : kLayoutNames) {
      for (std::size_t i = 0; i < shapes.size() * (head.task == Task::Segment ? shapes.size() : 1);
           ++i) {
        std::vector<Tensor> outputs = {Tensor(DataType::Float32, shapes[i % shapes.size()])};
        if (head.task == Task::Segment)
          outputs.emplace_back(DataType::Float32, shapes[i / shapes.size()]);
        for (Tensor& output : outputs) std::ranges::fill(output.data<float>(), 1.0F);
        // A box that covers the canvas, in a row or in a column.
        const Layout layout = layout_named(name);
        if (const Shape& shape = outputs[0].shape(); shape.size() == 3 && outputs[0].size() > 40) {
          const std::size_t step = layout == Layout::YoloV8 ? shape[2] : 1;
          outputs[0].data<float>()[2 * step] = outputs[0].data<float>()[3 * step] = 99;
        }
        try {
          found += decode_outputs(outputs, layout, head, placing, {}).size();
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::Unsupported);
        }
      }
    }
  }
  EXPECT_GT(found, 40U);
}

TEST(Detector, TakesBatchesOfPicturesOrOfPointers) {
  const Detector detector(std::filesystem::path("demo/shapes.onnx"));
  EXPECT_EQ(detector.task(), "detect");
  EXPECT_EQ(detector.batch_size(), 1U);
  const std::vector<Picture> pictures = {Picture::load("demo/pictures/tall.jpg"), Picture(3, 1)};
  EXPECT_THAT(detector.detect_batch(pictures), ElementsAre(::testing::SizeIs(4), IsEmpty()));
  std::vector<const Picture*> pointers;
  EXPECT_THAT(detector.detect_batch(pointers), IsEmpty());
  pointers = {&pictures[1], pictures.data()};
  EXPECT_THAT(detector.detect_batch(pointers), ElementsAre(IsEmpty(), ::testing::SizeIs(4)));
  EXPECT_THAT([&] { detector.detect_batch(pointers, {.timeout = std::chrono::seconds(0)}); },
              fails_with(ErrorCode::TimedOut, ""));
  pointers.push_back(nullptr);
  EXPECT_THAT([&] { detector.detect_batch(pointers); },
              fails_with(ErrorCode::InvalidArgument, "at 2, got null"));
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
