// Tensors on the double's cards, through the public API.
#include <array>
#include <chrono>
#include <thread>

#if !defined(_WIN32)
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "ferrule/ferrule.h"
#include "gpu/cuda/double/control.h"
#include "gpu/cuda/support.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr DataType kFloat = DataType::Float32;

/// Its outputs are x + 1, which a kernel makes; x itself; and where x is not 0, which the host
/// finds.
Session example_on(const std::string& device) {
  ModelBuilder model;
  const auto x = model.input("x", kFloat, {"n"});
  model.output(model.node("Add", {x, model.scalar(1)}));
  model.output(model.node("Identity", {x}));
  model.output(model.node("NonZero", {x}));
  return Session(model.bytes(), {.device = Device::open(device)});
}

Session increment_on(const std::string& device) {
  ModelBuilder model;
  model.output(model.node("Add", {model.input("x", kFloat, {"n"}), model.scalar(1)}));
  return Session(model.bytes(), {.device = Device::open(device)});
}

std::string output_name(const Session& session, std::size_t index = 0) {
  return session.info().outputs[index].name;
}

DeviceTensor on_card(const std::string& device, const std::vector<float>& values) {
  return DeviceTensor::copy_of(Device::open(device), Tensor::from({std::ssize(values)}, values));
}

template <class T = float>
std::vector<T> values_of(const AnyTensor& tensor) {
  const Tensor copy = std::get<DeviceTensor>(tensor).to_host();
  return {copy.data<T>().begin(), copy.data<T>().end()};
}

long bytes_moved() {
  return cuda_double_count("bytes uploaded") + cuda_double_count("bytes downloaded");
}

TEST(DeviceTensors, PassWithNoCopyAndReplayAGraph) {
  const Session session = increment_on("cuda:1");
  const Neighbour neighbour(1);
  // Aligned only for their type, and the output ends where the allocation does.
  DeviceTensor x = DeviceTensor::view(session.device(), kFloat, {4}, neighbour.address(4));
  const DeviceTensor y =
      DeviceTensor::view(session.device(), kFloat, {4}, neighbour.address(Neighbour::kBytes - 16));
  const long launched = cuda_double_count("cuGraphLaunch");
  for (const float last : {1.0F, 2.0F, 3.0F}) {
    x.copy_from(Tensor::from<float>({4}, {7, 8, 9, last}));
    const long moved = bytes_moved() + cuda_double_count("cuMemcpyDtoDAsync");
    const auto outputs = session.run_on_device({}, {{{"x", x}}, {{output_name(session), y}}});
    EXPECT_EQ(bytes_moved() + cuda_double_count("cuMemcpyDtoDAsync"), moved);
    EXPECT_EQ(std::get<DeviceTensor>(outputs[0]).address(), y.address());
    EXPECT_THAT(values_of(y), ElementsAre(8, 9, 10, last + 1));
  }
  EXPECT_EQ(cuda_double_count("cuGraphLaunch"), launched + 2);
}

TEST(DeviceTensors, ServeEveryKindOfOutputOnEveryPairOfDevices) {
  for (const std::string device : {"cuda:0", "cuda:1", "cpu"}) {
    const Session session = example_on(device);
    const Device card = Device::open("cuda:0");
    DeviceIo io = {
        {{"x", on_card("cuda:0", {5, 0, 6})}},
        {{output_name(session, 0), DeviceTensor::uninitialized(card, kFloat, {3})},
         {output_name(session, 1), DeviceTensor::uninitialized(card, kFloat, {3})},
         {output_name(session, 2), DeviceTensor::uninitialized(card, DataType::Int64, {1, 2})}}};
    for (int round = 0; round < 3; ++round) {
      const auto outputs = session.run_on_device({}, io);
      EXPECT_THAT(values_of(outputs[0]), ElementsAre(6, 1, 7)) << device;
      EXPECT_THAT(values_of(outputs[1]), ElementsAre(5, 0, 6)) << device;
      EXPECT_THAT(values_of<std::int64_t>(outputs[2]), ElementsAre(0, 2)) << device;
      if (device == "cpu") break;
      for (auto& [name, tensor] : io.outputs) tensor = {};
    }
  }
}

TEST(DeviceTensors, MixWithThoseOfTheHostAndMayBeEmpty) {
  const Session session = example_on("cuda");
  const std::string sum = output_name(session, 0);
  const auto chosen =
      session.run_on_device({{"x", Tensor::from<float>({1}, {2})}}, {.outputs = {{sum, {}}}},
                            {.outputs = {output_name(session, 1), sum}});
  EXPECT_THAT(std::get<Tensor>(chosen[0]).data<float>(), ElementsAre(2));
  EXPECT_THAT(values_of(chosen[1]), ElementsAre(3));

  const auto none = session.run_on_device({}, {{{"x", on_card("cuda", {})}}, {{sum, {}}}});
  EXPECT_THAT(std::get<DeviceTensor>(none[0]).shape(), ElementsAre(0));
}

TEST(DeviceTensors, AreReadAfterTheWorkOnTheCallersStream) {
  const Session session = increment_on("cuda");
  const Neighbour neighbour(0);
  const DeviceTensor x = DeviceTensor::view(session.device(), kFloat, {1}, neighbour.address());
  for (CUstream stream : {neighbour.stream, CUstream{}}) {
    const float value = stream != nullptr ? 4 : 5;
    cuMemcpyHtoDAsync(neighbour.memory, &value, sizeof value, stream);
    const DeviceIo io = {.inputs = {{"x", x}}, .stream = {stream}};

    cuda_double_hold(1);
    EXPECT_THAT(
        complaint(ErrorCode::TimedOut, [&] { session.run_on_device({}, io, {.timeout = 5ms}); }),
        HasSubstr("timeout"));
    cuda_double_hold(0);
    EXPECT_THAT(std::get<Tensor>(session.run_on_device({}, io)[0]).data<float>(),
                ElementsAre(value + 1));
  }
}

TEST(DeviceTensors, ThatAreReadyWaitForNoStream) {
  const Session session = increment_on("cuda");
  const DeviceIo io = {.inputs = {{"x", on_card("cuda", {1})}}, .is_ready = true};
  const Neighbour neighbour(0);
  cuStreamBeginCapture(neighbour.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_THAT(std::get<Tensor>(session.run_on_device({}, io)[0]).data<float>(), ElementsAre(2));
  CUgraph graph = nullptr;
  cuStreamEndCapture(neighbour.stream, &graph);
}

TEST(DeviceTensors, OfBoolsAreNotReadOnTheHost) {
  constexpr std::int64_t kCount = 1 << 27;  // So many that reading them there would crash.
  ModelBuilder model;
  model.output(model.node("Shape", {model.input("x", DataType::Bool, {"n"})}), DataType::Int64);
  const Session session(model.bytes(), {.device = Device::open("cuda")});
  const DeviceTensor x = DeviceTensor::uninitialized(session.device(), DataType::Bool, {kCount});
  EXPECT_THAT(std::get<Tensor>(session.run_on_device({}, {{{"x", x}}})[0]).data<std::int64_t>(),
              ElementsAre(kCount));
}

TEST(CardInputs, AreThoseThatTheHostDoesNotRead) {
  ModelBuilder model;
  const auto list = [&](const char* name, DataType type = kFloat) {
    return model.input(name, type, {"n"});
  };
  const auto viewed = [&](const std::string& x) {
    return model.node("Reshape", {x, model.constant(Tensor::from<std::int64_t>({2}, {-1, 1}))});
  };
  model.output(model.node("Exp", {viewed(list("for the card"))}));
  model.output(model.node("Atan", {viewed(list("for the host"))}));
  model.output(model.node(
      "Exp", {model.node("Expand", {list("expanded"), list("sizes", DataType::Int64)})}));
  model.output(model.node("Not", {list("truths", DataType::Bool)}));
  list("unused");
  const Session session(model.bytes(), {.device = Device::open("cuda")});
  EXPECT_THAT(session.card_inputs(), ElementsAre("for the card", "expanded"));
  EXPECT_THAT(Session(model.bytes()).card_inputs(), ElementsAre());
}

TEST(DeviceTensors, CanBeFreedAsSoonAsARunHasThrown) {
  const Session session = increment_on("cuda");
  // The double objects if the tensor is freed under work in flight.
  for (int questions = 0; questions < 6; ++questions) {
    const DeviceIo io = {{{"x", on_card("cuda", {1})}}};
    const auto cancelled = [left = questions]() mutable { return left-- == 0; };
    const std::string message = complaint(
        ErrorCode::Cancelled, [&] { session.run_on_device({}, io, {.cancelled = cancelled}); });
    EXPECT_TRUE(questions > 1 || message == "the run was cancelled") << message;
  }
}

TEST(DeviceTensors, KeepTheirOwnerAndAreNotKeptByTheSession) {
  const Session session = increment_on("cuda");
  DeviceTensor whole = on_card("cuda", {1, 2});
  DeviceTensor part = DeviceTensor::view(whole.device(), kFloat, {1}, whole.address(),
                                         std::make_shared<DeviceTensor>(whole));
  whole = {};
  for (int round = 0; round < 2; ++round) session.run_on_device({}, {{{"x", part}}});
  const long allocations = cuda_double_count("allocations");
  part = {};
  EXPECT_EQ(cuda_double_count("allocations"), allocations - 1);
}

TEST(DeviceTensors, RunFromManyThreadsOnTwoCards) {
  const std::array sessions = {increment_on("cuda:0"), increment_on("cuda:1")};
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, thread] {
      const Session& session = sessions[thread % 2];
      AnyTensor count = on_card(session.device().name(), {100.0F * static_cast<float>(thread)});
      for (int round = 0; round < 10; ++round) {
        count = session.run_on_device(
            {}, {{{"x", std::get<DeviceTensor>(count)}}, {{output_name(session), {}}}})[0];
      }
      EXPECT_THAT(values_of(count), ElementsAre((100 * thread) + 10));
    });
  }
}

constexpr std::int64_t kLargeCount = 400'000;

TEST(PinnedMemory, OfAnotherLibraryIsCopiedAsItLiesIfAllOfItIsPinned) {
  const Session session = increment_on("cuda:1");
  const Neighbour neighbour(0);
  std::vector<float> x(kLargeCount, 4);
  std::vector<float> y(kLargeCount);
  const auto staging_for = [&](std::size_t pinned_bytes) {
    for (auto* each : {&x, &y}) cuMemHostRegister(each->data(), pinned_bytes, 0);
    const long before = cuda_double_count("cuMemHostAlloc");
    x.back() += 1;
    session.run_into({{"x", Tensor::view(kFloat, {kLargeCount}, x.data())}},
                     {{output_name(session), Tensor::view(kFloat, {kLargeCount}, y.data())}});
    EXPECT_EQ(y.back(), x.back() + 1);
    for (auto* each : {&x, &y}) cuMemHostUnregister(each->data());
    return cuda_double_count("cuMemHostAlloc") - before;
  };
  EXPECT_EQ(staging_for(kLargeCount * sizeof(float)), 0);
  EXPECT_GT(staging_for((kLargeCount - 1) * sizeof(float)), 0);
}

TEST(PinnedMemory, CanBeFreedAsSoonAsAnyCallHasFailed) {
  const Session session = increment_on("cuda");
  // The double objects if it is freed under work in flight.
  for (int passes = 0;; ++passes) {
    Tensor x = pinned_tensor(session.device(), kFloat, {kLargeCount / 4});
    std::ranges::fill(x.data<float>(), 1.0F);
    cuda_double_fail("*", passes, CUDA_ERROR_INVALID_VALUE);
    std::vector<Tensor> outputs;
    try {
      outputs = session.run({{"x", x}});
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("error 1"));
    }
    const bool has_failed = cuda_double_cancel_failure() == 0;
    if (has_failed && outputs.empty()) continue;
    ASSERT_EQ(outputs.size(), 1);
    EXPECT_EQ(outputs[0].data<float>().back(), 2);
    if (!has_failed) break;
  }
}

TEST(PinnedMemory, OutlastsTheCardAtExit) {
  // It is destroyed after the card has closed, and the process then crashes if its memory has gone.
  static struct Held {
    ~Held() { std::ranges::fill(tensor.bytes(), std::byte{1}); }
    Tensor tensor;
  } held;
  const long before = cuda_double_count("allocations");
  held.tensor = pinned_tensor(Device::open("cuda"), kFloat, {kLargeCount});
  EXPECT_EQ(cuda_double_count("allocations"), before + 1);
}

/// Each pixel is a box, which depends on its red, green and blue and on its place.
std::vector<std::byte> detector_of_pixels(DataType type) {
  ModelBuilder model;
  const std::string x = model.node("Cast", {model.input("x", type, {1, 3, 32, 32})}, {{"to", 1}});
  const Tensor weights = Tensor::from<float>(
      {5, 3, 1, 1}, {30, 0, 0, 0, 30, 0, 0, 0, 4, 1, 1, 1, 0.5F, 0.25F, 0.125F});
  Tensor shifts(kFloat, {5, 32, 32});
  for (int i = 0; i < 1024; ++i) shifts.data<float>()[i] = static_cast<float>(i % 13);
  const std::string boxes =
      model.node("Add", {model.node("Conv", {x, model.constant(weights)}), model.constant(shifts)});
  model.output(model.node("Reshape", {boxes, model.integers({1, 5, 1024})}), kFloat,
               {{1, 5, 1024}});
  return model.bytes();
}

TEST(Detectors, SendBytesToTheCardAndFindWhatFloatsWould) {
  for (const DataType type : {kFloat, DataType::Float16}) {
    const DetectorOptions options{.iou = 1, .max_boxes = 1024, .layout = "yolov8"};
    const Detector on_card(detector_of_pixels(type), options, {.device = Device::open("cuda")});
    const Detector on_host(detector_of_pixels(type), options);
    for (int round = 0; round < 2; ++round) on_card.detect(Picture(1, 1));
    for (const auto& [width, height] : {std::pair{32, 32}, {50, 21}, {9, 32}}) {
      Picture picture(width, height);
      unsigned state = 1;
      for (std::uint8_t& each : picture.pixels()) each = (state = (state * 69069) + 1) >> 24;
      const long before = cuda_double_count("bytes uploaded");
      const std::vector<Detection> found = on_card.detect(picture);
      EXPECT_LT(cuda_double_count("bytes uploaded") - before, (32 * 32 * 3) + 1024);
      const std::vector<Detection> expected = on_host.detect(picture);
      ASSERT_GT(expected.size(), 500);
      ASSERT_EQ(found.size(), expected.size());
      // The two devices may round a sum differently, and so order near ties differently.
      const auto total = [](const std::vector<Detection>& all) {
        double sum = 0;
        for (const Detection& each : all) sum += each.score * (each.box.left + each.box.bottom);
        return sum;
      };
      EXPECT_NEAR(total(found), total(expected), total(expected) * 1e-6);
    }
  }
}

TEST(Detectors, KeepTheirBuffersWhenARunTimesOut) {
  const Detector detector(detector_of_pixels(kFloat), {.layout = "yolov8"},
                          {.device = Device::open("cuda")});
  detector.detect(Picture(1, 1));
  const long before = cuda_double_count("cuMemFree");
  complaint(ErrorCode::TimedOut, [&] { detector.detect(Picture(1, 1), {.timeout = 0s}); });
  EXPECT_EQ(cuda_double_count("cuMemFree"), before);
}

#if !defined(_WIN32)
TEST(Detectors, LeavePinnedMemoryAloneInTheChildOfAFork) {
  const Detector detector(detector_of_pixels(kFloat), {.layout = "yolov8"},
                          {.device = Device::open("cuda")});
  detector.detect(Picture(1, 1));
  const pid_t child = fork();
  if (child == 0) {
    const std::string said =
        complaint(ErrorCode::DeviceUnavailable, [&] { detector.detect(Picture(1, 1)); });
    _exit(said.find("forked") != std::string::npos ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(DeviceTensors, RefuseMemoryThatIsNotTheirCards) {
  const Neighbour neighbour(0);
  const auto view = [](const char* device, std::int64_t count, void* address) {
    return complaint(ErrorCode::InvalidArgument,
                     [&] { DeviceTensor::view(Device::open(device), kFloat, {count}, address); });
  };
  float on_host = 0;
  EXPECT_THAT(view("cuda:0", 1, &on_host), HasSubstr("on the host or freed"));
  EXPECT_THAT(view("cuda:0", 1, nullptr), HasSubstr("on the host or freed"));
  EXPECT_THAT(view("cuda:1", 1, neighbour.address()), HasSubstr("on cuda:0"));
  EXPECT_THAT(view("cuda:0", 256, neighbour.address(4)), HasSubstr("ends after 1020"));
  EXPECT_THAT(view("cuda:0", 1, neighbour.address(2)), HasSubstr("aligned for float32"));
  EXPECT_THAT(complaint(ErrorCode::Unsupported, [] { on_card("cpu", {1}); }),
              HasSubstr("only a CUDA card"));
  EXPECT_THAT(
      complaint(ErrorCode::Unsupported,
                [] { DeviceTensor::uninitialized(Device::open("cuda"), DataType::String, {}); }),
      HasSubstr("holds numbers"));
}

TEST(DeviceTensors, MayBeBothAnInputAndAnOutput) {
  ModelBuilder model;
  const auto input = model.input("x", kFloat, {3});
  model.output(model.node("Gather", {input, model.integers({2, 0, 1})}));
  const Session session(model.bytes(), {.device = Device::open("cuda")});
  const DeviceTensor x = on_card("cuda", {1, 2, 3});
  session.run_on_device({}, {{{"x", x}}, {{output_name(session), x}}});
  EXPECT_THAT(values_of(x), ElementsAre(3, 1, 2));
}

TEST(DeviceTensors, HoldADecodersCache) {
  constexpr int64_t kSize = 64;
  for (const int64_t window : {-1, 3}) {
    ModelBuilder model;
    const auto past = [&](const char* name) {
      return model.input(name, kFloat, {1, 1, "past", kSize});
    };
    model.named_node(
        "com.microsoft.GroupQueryAttention",
        {model.input("x", kFloat, {1, 1, 3 * kSize}), "", "", past("k"), past("v"),
         model.input("last", DataType::Int32, {1}), model.input("total", DataType::Int32, {1})},
        {"y", "keys", "values"},
        {{"num_heads", 1},
         {"kv_num_heads", 1},
         {"local_window_size", window},
         {"sliding_window_cache", window > 0 ? 1 : 0}});
    for (const char* name : {"y", "keys", "values"}) model.output(name);
    const Session session(model.bytes(), {.device = Device::open("cuda")});
    const Session on_cpu(model.bytes());

    Random random(0);
    const Tensor empty(kFloat, {1, 1, window > 0 ? 4 : 12, kSize});
    const DeviceTensor keys = DeviceTensor::copy_of(session.device(), empty);
    const DeviceTensor values = DeviceTensor::copy_of(session.device(), empty);
    const DeviceIo io{{{"k", keys}, {"v", values}}, {{"keys", keys}, {"values", values}}};
    const auto token = [&](std::int32_t last) {
      return Feeds{{"x", random.floats({1, 1, 3 * kSize})},
                   {"last", Tensor::from<std::int32_t>({1}, {last})},
                   {"total", Tensor::from<std::int32_t>({1}, {last + 1})}};
    };
    std::vector<Tensor> expected{{}, empty, empty};
    const long launched = cuda_double_count("cuGraphLaunch");
    for (std::int32_t last = 0; last < 12; ++last) {
      Feeds feeds = token(last);
      const long moved = bytes_moved();
      const Tensor y = std::get<Tensor>(session.run_on_device(feeds, io)[0]);
      EXPECT_TRUE(window > 0 || bytes_moved() - moved < std::ssize(empty.bytes()));
      feeds.insert({{"k", expected[1]}, {"v", expected[2]}});
      expected = on_cpu.run(feeds);
      EXPECT_TRUE(is_close(y, expected[0]));
    }
    if (window < 0) {
      EXPECT_EQ(cuda_double_count("cuGraphLaunch"), launched + 11);
      EXPECT_THAT([&] { session.run_on_device(token(12), io); },
                  fails_with(ErrorCode::InvalidArgument, "the cache is full"));
    }
    EXPECT_TRUE(same_bits(keys.to_host(), expected[1]));
    EXPECT_TRUE(same_bits(values.to_host(), expected[2]));
  }
}

TEST(DeviceTensors, RefuseWhatARunCannotTake) {
  const Session session = increment_on("cuda");
  const std::string y = output_name(session);
  const DeviceTensor x = on_card("cuda", {1, 2});
  const auto refusal = [&](const DeviceIo& io, const Feeds& feeds = {}) {
    return complaint(ErrorCode::InvalidArgument, [&] { session.run_on_device(feeds, io); });
  };
  EXPECT_THAT(refusal({{{"x", x}}, {{y, on_card("cuda", {0})}}}),
              HasSubstr("expected room for float32 [2], got float32 [1]"));
  EXPECT_THAT(refusal({{{"x", x}}, {{"z", {}}}}), HasSubstr("no output \"z\""));
  EXPECT_THAT(refusal({{{"x", x}, {"z", x}}}), HasSubstr("no input \"z\""));
  EXPECT_THAT(refusal({{{"x", DeviceTensor()}}}), HasSubstr("got none"));
  EXPECT_THAT(refusal({{{"x", x}}}, {{"x", x.to_host()}}), HasSubstr("fed both"));
  EXPECT_THAT(refusal({{{"x", DeviceTensor::uninitialized(x.device(), DataType::Int8, {2})}}}),
              HasSubstr("got int8 [2]"));
}

TEST(DeviceTensors, RefuseAStreamThatCannotBeWaitedFor) {
  const Session session = increment_on("cuda:0");
  const DeviceTensor x = on_card("cuda:0", {1});
  const auto refusal = [&](CUstream stream) {
    return complaint(ErrorCode::InvalidArgument, [&] {
      session.run_on_device({}, {.inputs = {{"x", x}}, .stream = {stream}});
    });
  };
  EXPECT_THAT(refusal(Neighbour(1).stream), HasSubstr("not one of the primary context of cuda:0"));

  const Neighbour neighbour(0);
  cuStreamBeginCapture(neighbour.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_THAT(refusal(neighbour.stream), HasSubstr("being captured"));
  EXPECT_THAT(refusal(nullptr), HasSubstr("being captured"));
  CUgraph graph = nullptr;
  cuStreamEndCapture(neighbour.stream, &graph);
}

}  // namespace
}  // namespace ferrule::testing
