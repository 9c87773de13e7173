// The CUDA driver against the double, which aborts at any broken rule.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "gpu/cuda/double/control.h"
#include "gpu/cuda/images.h"
#include "gpu/cuda/platform.h"
#include "gpu/cuda/programs.h"
#include "gpu/cuda/support.h"
#include "gpu/sharing.h"

namespace ferrule::testing {
namespace {

using namespace std::chrono_literals;
using gpu::cuda::Image;
using ::testing::AllOf;
using ::testing::HasSubstr;
using Kind = gpu::Memory::Kind;
using Use = gpu::Recording::Use;

std::shared_ptr<gpu::Driver> open_card(std::size_t index = 0) {
  return gpu::cuda::load_platform()->open(index);
}

const Image& some_image() { return gpu::cuda::embedded_images().front(); }

/// Bytes that go to the card and come back.
struct Echo {
  explicit Echo(gpu::Driver& driver, Use use = Use::Repeated)
      : queue(driver.open_queue()),
        up(driver.allocate(Kind::Upload, 256)),
        down(driver.allocate(Kind::Download, 256)) {
    const auto there = driver.allocate(Kind::Device, 256);
    const std::array<gpu::Command, 3> commands = {
        {{.from = {up, 0, 1}, .to = {there, 0, 1}},
         {.barrier = true, .from = {there, 0, 1}, .to = {there, 1, 1}},
         {.barrier = true, .from = {there, 1, 1}, .to = {down, 0, 1}}}};
    recording = queue->record(commands, use);
  }

  void send(int value) const {
    up->write(0, std::array{static_cast<std::byte>(value)});
    queue->submit(recording);
  }

  int receive() const {
    EXPECT_TRUE(queue->wait(std::chrono::nanoseconds::max()));
    std::array<std::byte, 1> value{};
    down->read(0, value);
    return static_cast<int>(value[0]);
  }

  bool works(int value = 7) const {
    send(value);
    return receive() == value;
  }

  std::unique_ptr<gpu::Queue> queue;
  std::shared_ptr<gpu::Memory> up;
  std::shared_ptr<gpu::Memory> down;
  std::shared_ptr<gpu::Recording> recording;
};

/// Resetting the double also checks that the test has released everything.
class CudaDriver : public ::testing::Test {
 protected:
  static void reset(int version = 12080, int first = some_image().architecture, int second = 130) {
    cuda_double_reset(version, first, second);
  }
  void SetUp() override { reset(); }
  void TearDown() override { reset(); }
};

TEST_F(CudaDriver, SaysWhyItCannotStart) {
  const auto why = [] { return complaint(ErrorCode::DeviceUnavailable, gpu::cuda::load_platform); };
  for (const auto& [result, text] : {std::pair(CUDA_ERROR_NO_DEVICE, "finds no card"),
                                     {CUDA_ERROR_STUB_LIBRARY, "stub"},
                                     {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "reboot"},
                                     {CUDA_ERROR_DEINITIALIZED, "shut down"},
                                     {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN"},
                                     {CUDA_ERROR_SYSTEM_NOT_READY, "cuInit: error 802"}}) {
    cuda_double_fail("cuInit", 0, result);
    EXPECT_THAT(why(), HasSubstr(text));
  }
  reset(11080);
  EXPECT_THAT(why(), HasSubstr("too old: it is for CUDA 11.8, and ferrule needs 12.0"));
}

TEST_F(CudaDriver, SaysWhyACardCannotBeUsed) {
  reset(12020, 61, 130);
  const std::vector<gpu::Card> cards = gpu::cuda::load_platform()->cards();
  EXPECT_THAT(cards.at(0).problem, HasSubstr("no code for compute capability 6.1"));
  EXPECT_THAT(cards.at(1).problem,
              AllOf(HasSubstr("CUDA 12.8"), HasSubstr("this one is for 12.2")));
  EXPECT_EQ(cuda_double_count("contexts"), 0);

  reset();
  cuda_double_fail("cuDevicePrimaryCtxRetain", 0, CUDA_ERROR_DEVICE_UNAVAILABLE);
  EXPECT_THAT(complaint(ErrorCode::DeviceUnavailable, [] { open_card(); }), HasSubstr("is busy"));
}

TEST_F(CudaDriver, TimesStepsWithNoCallOfTheHostBetweenThem) {
  const auto driver = open_card();
  const Echo echo(*driver, Use::Timed);
  EXPECT_TRUE(echo.works());
  EXPECT_THAT(echo.recording->timestamps(), ::testing::ElementsAre(0ms, 1ms, 2ms, 3ms));
  EXPECT_EQ(cuda_double_count("cuGraphLaunch"), 1);
  EXPECT_EQ(cuda_double_count("cuEventRecord"), 0);
}

TEST(CudaImages, ACubinServesLaterCardsOfItsFamilyButNoTegra) {
  const auto cards_for = [](Image::Kind kind, int built, int driver_version) {
    std::vector<int> cards = {75, 80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121};
    std::erase_if(cards, [&](int card) {
      return !gpu::cuda::can_run({.kind = kind, .architecture = built}, card, driver_version);
    });
    return cards;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(cards_for(Image::Kind::Cubin, 80, 12060), ElementsAre(80, 86, 89));
  EXPECT_THAT(cards_for(Image::Kind::Cubin, 87, 12060), ElementsAre(87));
  EXPECT_THAT(cards_for(Image::Kind::Cubin, 100, 13000), ElementsAre(100, 103));
  EXPECT_THAT(cards_for(Image::Kind::Cubin, 120, 13000), ElementsAre(120, 121));
  EXPECT_THAT(cards_for(Image::Kind::Ptx, 80, 12060), ElementsAre());
  EXPECT_THAT(cards_for(Image::Kind::Ptx, 80, 13000), ::testing::IsSupersetOf({87, 101, 110}));
}

TEST_F(CudaDriver, LoadsAKernelOnceAndOnlyWhenItIsAskedFor) {
  const auto driver = open_card();
  EXPECT_EQ(cuda_double_count("modules"), 0);
  EXPECT_EQ(&driver->load(some_image().variant), &driver->load(some_image().variant));
  EXPECT_EQ(cuda_double_count("cubins"), 1);
  EXPECT_FALSE(driver->has("nothing"));
  EXPECT_THAT(complaint(ErrorCode::Unsupported, [&] { driver->load("nothing"); }),
              HasSubstr("no kernel"));
}

TEST_F(CudaDriver, TakesPtxForALaterCardAndForACubinThatIsRefused) {
  const auto later = open_card(1);
  for (const Image& image : gpu::cuda::embedded_images()) {
    const bool is_for_hopper = image.variant.starts_with("product_wgmma");
    ASSERT_EQ(later->has(image.variant), !is_for_hopper) << image.variant;
    if (!is_for_hopper) later->load(image.variant);
  }
  EXPECT_EQ(cuda_double_count("cubins"), 0);

  const long before = cuda_double_count("PTX images");
  cuda_double_fail("cuModuleLoadData", 0, CUDA_ERROR_INVALID_IMAGE);
  open_card()->load(some_image().variant);
  EXPECT_EQ(cuda_double_count("PTX images"), before + 1);
}

TEST_F(CudaDriver, MakesAGraphOnlyForWhatIsRepeated) {
  const auto driver = open_card();
  EXPECT_TRUE(Echo(*driver, Use::Once).works());
  EXPECT_EQ(cuda_double_count("cuGraphCreate"), 0);
  const Echo echo(*driver);
  EXPECT_TRUE(echo.works(1) && echo.works(2));
  EXPECT_EQ(cuda_double_count("cuGraphLaunch"), 2);
  EXPECT_EQ(cuda_double_count("graphs"), 1);
}

TEST_F(CudaDriver, LeavesTheCallersContextAndCaptureAlone) {
  const Neighbour neighbour(1);
  cuStreamBeginCapture(neighbour.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (const std::size_t card : {0, 1}) {
    const auto driver = open_card(card);
    driver->load(some_image().variant);
    EXPECT_TRUE(Echo(*driver).works());
  }
  CUgraph captured = nullptr;
  cuStreamEndCapture(neighbour.stream, &captured);

  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, neighbour.context);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(cuda_double_count("allocations"), 1);
}

TEST_F(CudaDriver, ServesTwoCardsFromManyThreads) {
  const std::array drivers = {open_card(0), open_card(1)};
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread, made_elsewhere = Echo(*drivers[thread % 2])] {
      for (int round = 0; round < 20; ++round) {
        gpu::Driver& driver = *drivers[round % 2];
        driver.load(some_image().variant);
        Echo(driver).send(round);
        EXPECT_TRUE(made_elsewhere.works((thread * 20) + round));
      }
    });
  }
}

TEST_F(CudaDriver, PartsMayGoInAnyOrderWithWorkInFlight) {
  std::array order = {0, 1, 2, 3};
  do {
    auto driver = open_card();
    Echo echo(*driver);
    echo.send(1);
    std::array<std::shared_ptr<void>, 4> parts = {std::move(driver), std::move(echo.queue),
                                                  std::move(echo.recording), std::move(echo.up)};
    echo.down.reset();
    for (const int part : order) parts[part].reset();
    ASSERT_EQ(cuda_double_count("contexts"), 0);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(CudaDriver, KeepsAbandonedWorkUntilItHasEnded) {
  const auto driver = open_card();
  cuda_double_hold(1);
  {
    const Echo echo(*driver);
    echo.send(1);
    EXPECT_FALSE(echo.queue->wait(3ms));
  }
  EXPECT_EQ(cuda_double_count("allocations"), 3);
  cuda_double_hold(0);
  driver->open_queue();
  driver->open_queue();
  EXPECT_EQ(cuda_double_count("allocations") + cuda_double_count("streams"), 0);
}

TEST_F(CudaDriver, AnyCallMayFailAndNothingIsHarmed) {
  for (const Use use : {Use::Once, Use::Repeated, Use::Timed}) {
    for (int passes = 0;; ++passes) {
      const auto platform = gpu::cuda::load_platform();
      const auto use_card = [&] {
        const auto driver = platform->open(0);
        driver->load(some_image().variant);
        EXPECT_TRUE(Echo(*driver, use).works());
      };
      cuda_double_fail("*", passes, CUDA_ERROR_OUT_OF_MEMORY);
      const std::string message = complaint(ErrorCode::OutOfMemory, use_card);
      if (cuda_double_cancel_failure() != 0) break;
      EXPECT_THAT(message, HasSubstr("cuda:0")) << passes;
      ASSERT_EQ(cuda_double_count("contexts"), 0) << message;
    }
  }
}

TEST_F(CudaDriver, ExhaustedMemoryHarmsNothing) {
  const auto driver = open_card();
  EXPECT_THAT(complaint(ErrorCode::OutOfMemory, [&] { driver->allocate(Kind::Device, 3U << 29); }),
              HasSubstr("1536.0 MiB more are needed, and 1024.0 of 1024 MiB are free"));
  EXPECT_FALSE(driver->lost());
  EXPECT_TRUE(Echo(*driver).works());
}

TEST_F(CudaDriver, AStickyErrorLosesOneCardForGood) {
  const auto driver = open_card();
  const Echo echo(*driver);
  const gpu::Command launch = {.program = &driver->load(some_image().variant)};
  cuda_double_fail_kernel(0, CUDA_ERROR_ILLEGAL_ADDRESS);
  echo.queue->submit(echo.queue->record({&launch, 1}, Use::Once));

  const auto names_the_cause = AllOf(HasSubstr("cuda:0 is lost"), HasSubstr("ILLEGAL_ADDRESS"));
  EXPECT_THAT(complaint(ErrorCode::Failed, [&] { echo.receive(); }), names_the_cause);
  EXPECT_TRUE(driver->lost());
  EXPECT_THAT(complaint(ErrorCode::Failed, [&] { driver->open_queue(); }), names_the_cause);
  EXPECT_THAT(complaint(ErrorCode::Failed, [] { open_card(); }), names_the_cause);
  EXPECT_TRUE(Echo(*open_card(1)).works());
}

TEST_F(CudaDriver, GivesUpOnWorkThatNeverEnds) {
  setenv("FERRULE_GPU_TIMEOUT", "1", 1);
  const auto driver = open_card();
  unsetenv("FERRULE_GPU_TIMEOUT");
  const Echo echo(*driver);
  cuda_double_hold(1);
  echo.send(1);
  EXPECT_THAT(complaint(ErrorCode::Failed, [&] { echo.receive(); }), HasSubstr("not ended in 1 s"));
  EXPECT_TRUE(driver->lost());
  EXPECT_THAT(complaint(ErrorCode::Failed, [&] { driver->open_queue(); }), HasSubstr("is lost"));
}

TEST_F(CudaDriver, ClosingDrainsAndReleasesAllWhileOthersStillUseIt) {
  const auto driver = open_card();
  driver->load(some_image().variant);
  const Echo idle(*driver);
  idle.send(1);
  std::jthread busy([echo = Echo(*driver)] {
    const auto until_closed = [&] {
      while (echo.works()) {
      }
    };
    EXPECT_THAT(complaint(ErrorCode::DeviceUnavailable, until_closed), HasSubstr("exiting"));
  });
  driver->close();
  driver->close();
  EXPECT_EQ(cuda_double_count("contexts"), 0);
  EXPECT_THAT(complaint(ErrorCode::DeviceUnavailable, [&] { idle.receive(); }),
              HasSubstr("exiting"));
}

TEST_F(CudaDriver, ClosingLeavesTheContextToAThreadThatWaitsForTheWholeCard) {
  const auto driver = open_card();
  cuda_double_hold(1);
  std::jthread waiter([&] {
    const auto wait = [&] { dynamic_cast<const gpu::Sharing&>(*driver).wait_for_all(); };
    EXPECT_THAT(complaint(ErrorCode::DeviceUnavailable, wait), HasSubstr("exiting"));
  });
  while (cuda_double_count("cuCtxSynchronize") == 0) std::this_thread::yield();
  driver->close();
  EXPECT_EQ(cuda_double_count("contexts"), 1);
  cuda_double_hold(0);
  waiter.join();
  cuda_double_shut_down();
}

TEST_F(CudaDriver, OutlivesADriverThatHasShutDown) {
  const auto driver = open_card();
  const Echo echo(*driver);
  cuda_double_shut_down();
  EXPECT_THAT(complaint(ErrorCode::DeviceUnavailable, [&] { echo.send(1); }),
              HasSubstr("has shut down"));
}

TEST_F(CudaDriver, AForkedChildNeverCallsTheDriver) {
  const auto platform = gpu::cuda::load_platform();
  auto driver = platform->open(0);
  auto echo = std::make_unique<Echo>(*driver);
  echo->send(5);
  if (fork() == 0) {
    const std::string both = complaint(ErrorCode::DeviceUnavailable, [&] { echo->receive(); }) +
                             complaint(ErrorCode::DeviceUnavailable, [&] { platform->open(1); });
    echo.reset();
    driver.reset();
    _exit(both.find("forked") != both.rfind("forked") ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(echo->receive(), 5);
}

}  // namespace
}  // namespace ferrule::testing
