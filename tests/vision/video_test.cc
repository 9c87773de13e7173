#include "ferrule/video.h"

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <thread>

#include "base/system.h"
#include "support/tensors.h"
#include "vision/pictures.h"
#include "vision/simd/yuv.h"
#include "vision/video/sources.h"

namespace ferrule::vision {
namespace {

using namespace samples;
using testing::fails_with;

TEST(Yuv, IsBt709ForAnySize) {
  std::mt19937 random(1);
  for (int turn = 0; turn < 200; ++turn) {
    Picture picture(1 + static_cast<int>(random() % 100), 1 + static_cast<int>(random() % 5));
    for (std::uint8_t& byte : picture.pixels())
      byte = turn % 2 == 0 ? random() : random() % 2 * 255;
    std::vector<std::uint8_t> planes;
    to_yuv420(picture, planes);
    const Size size = even(size_of(picture));
    ASSERT_EQ(planes.size(), size.area() * 3 / 2);
    for (std::size_t block = 0; block < size.area() / 4; ++block) {
      double u = 128;
      double v = 128;
      for (const int corner : {0, 1, 2, 3}) {
        const int x = static_cast<int>(block) % (size.width / 2) * 2 + corner % 2;
        const int y = static_cast<int>(block) / (size.width / 2) * 2 + corner / 2;
        const auto [red, green, blue] =
            colour_at(picture, std::min(x, picture.width() - 1), std::min(y, picture.height() - 1));
        const double luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
        ASSERT_NEAR(planes[y * size.width + x], 16 + luma * 219 / 255, 1);
        u += (blue - luma) / 1.8556 * 224 / 255 / 4;
        v += (red - luma) / 1.5748 * 224 / 255 / 4;
      }
      ASSERT_NEAR(planes[size.area() + block], u, 1.5);
      ASSERT_NEAR(planes[size.area() * 5 / 4 + block], v, 1.5);
    }
  }
}

TEST(Cameras, AreFoundInBothFormsOfWindowssList) {
  const std::string_view newer =
      "[dshow @ 0] \"Microphone\" (audio)\r\n[dshow @ 0]   Alternative name \"@mic\"\r\n"
      "[dshow @ 0] \"Front: HD\" (video)\r\n[dshow @ 0]   Alternative name \"@front\"\r\n"
      "[dshow @ 0] \"Rear\" (none)\r\n[dshow @ 0]   Alternative name \"@rear\"\r\n";
  const std::string_view older =
      "[dshow @ 0] DirectShow video devices (some may be both video and audio devices)\n"
      "[dshow @ 0]  \"Front: HD\"\n[dshow @ 0]     Alternative name \"@front\"\n"
      "[dshow @ 0]  \"Rear\"\n[dshow @ 0]     Alternative name \"@rear\"\n"
      "[dshow @ 0] DirectShow audio devices\n"
      "[dshow @ 0]  \"Microphone\"\n[dshow @ 0]     Alternative name \"@mic\"\n";
  for (const std::string_view list : {newer, older}) {
    EXPECT_EQ(directshow_camera(list, "Front: HD"), "@front");
    EXPECT_EQ(directshow_camera(list, "1"), "@rear");
    EXPECT_THAT([&] { directshow_camera(list, "2"); },
                fails_with(ErrorCode::NotFound, "There are: 0 \"Front: HD\", 1 \"Rear\""));
  }
}

/// A clip of a sample picture that grows darker, under a name that needs quoting.
class Video : public ::testing::Test {
 protected:
  static constexpr int kFrames = 12;

  static void SetUpTestSuite() {
    std::filesystem::create_directories(clip().parent_path());
    VideoWriter writer(clip());
    Frame frame{.picture = Picture::load("demo/pictures/wide.jpg"),
                .frame_rate = 30,
                .pixel_aspect = 4.0 / 3};
    for (int number = 0; number < kFrames; ++number) {
      frame.time = 5 + number / 30.0;
      writer.write(frame);
      for (std::uint8_t& byte : frame.picture.pixels()) byte -= byte / 16;
    }
    EXPECT_THAT([&] { writer.write({}); }, fails_with(ErrorCode::InvalidArgument, "got 1x1"));
    EXPECT_FALSE(std::filesystem::exists(clip()));
    writer.close();
    EXPECT_THAT([&] { writer.write(frame); }, fails_with(ErrorCode::Closed, "is closed"));
  }

  static void TearDownTestSuite() { std::filesystem::remove_all(clip().parent_path()); }

  static std::filesystem::path clip() {
    return std::filesystem::temp_directory_path() /
           ("ferrule video " + std::to_string(process_id())) / u8"-é & 写.mp4";
  }

  const Detector detector{"demo/shapes.onnx"};
};

TEST_F(Video, EachFrameHasItsTimeAndItsOwnDetections) {
  VideoDetector video(detector, VideoSource::file(clip()));
  int count = 0;
  for (Frame frame; video.read(frame); ++count) {
    EXPECT_EQ(frame.number, count);
    EXPECT_DOUBLE_EQ(frame.time, count / 30.0);
    EXPECT_EQ(frame.frame_rate, 30);
    EXPECT_DOUBLE_EQ(frame.pixel_aspect, 4.0 / 3);
    const Picture taken = std::move(frame.picture);
    const std::vector<Detection> expected = detector.detect(taken);
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(frame.detections.size(), expected.size());
    EXPECT_EQ(frame.detections[0].score, expected[0].score);
  }
  EXPECT_EQ(count, kFrames);
  EXPECT_EQ(video.dropped(), 0);
}

TEST_F(Video, IsReadAndClosedFromAnyThreadAtAnyMoment) {
  for (const int wanted : {0, 1, 5}) {
    VideoDetector video(detector, VideoSource::file(clip()), {.live = wanted == 1});
    std::atomic<int> count = 0;
    const auto read = [&] {
      for (Frame frame; video.read(frame);) ++count;
    };
    std::thread first(read);
    std::thread second(read);
    while (count < wanted) std::this_thread::yield();
    video.close();
    first.join();
    second.join();
    Frame frame;
    EXPECT_FALSE(video.read(frame));
  }
}

TEST_F(Video, GoesOnAfterACancelledWait) {
  VideoDetector video(detector, VideoSource::file(clip()));
  Frame frame;
  EXPECT_THAT([&] { video.read(frame, [] { return true; }); },
              fails_with(ErrorCode::Cancelled, ""));
  ASSERT_TRUE(video.read(frame));
  EXPECT_EQ(frame.number, 0);
}

}  // namespace
}  // namespace ferrule::vision
