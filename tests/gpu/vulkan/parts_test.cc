// The parts of the Vulkan driver, without a session.
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "gpu/embedded.h"
#include "gpu/platform.h"
#include "gpu/vulkan/cache_file.h"
#include "gpu/vulkan/imposter.h"
#include "gpu/vulkan/memory.h"
#include "session/support/process.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using gpu::vulkan::Purpose;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::IsEmpty;

std::shared_ptr<gpu::Driver> open_own_driver() {
  static gpu::Platform* const platform = gpu::load_platform("vulkan").release();
  return platform->open(0);
}

TEST(Cards, OneThatIsTooOldOrTooSmallSaysSo) {
  const auto problem = [] { return gpu::load_platform("vulkan")->cards().at(0).problem; };
  imposter().minor_version = 1;
  EXPECT_EQ(problem(), "its driver has Vulkan 1.1, and ferrule needs 1.2");
  imposter().minor_version = 0;
  imposter().shared_bytes = 16384;
  EXPECT_EQ(problem(), "it allows 16384 bytes of shared memory, and ferrule needs 32768");
  imposter().shared_bytes = 0;
}

TEST(Cards, OneWithoutAFeatureLacksOnlyTheKernelsThatNeedIt) {
  imposter().minor_version = 2;  // Cooperative matrices take 1.3.
  const std::unique_ptr<gpu::Platform> platform = gpu::load_platform("vulkan");
  const std::shared_ptr<gpu::Driver> driver = platform->open(0);
  imposter().minor_version = 0;
  for (const gpu::Embedded& kernel : gpu::vulkan::embedded_kernels()) {
    EXPECT_EQ(driver->has(kernel.variant), !kernel.needs.starts_with("cooperative_matrix"))
        << kernel.variant;
  }
  EXPECT_THAT([&] { driver->load("none"); },
              fails_with(ErrorCode::Unsupported, "no kernel \"none\""));
}

class Matrices : public ::testing::Test {
 protected:
  static std::string details() { return gpu::load_platform("vulkan")->cards().at(0).details; }
  static bool are_used() { return details().find("cooperative matrices") != std::string::npos; }

  void SetUp() override {
    if (!are_used()) GTEST_SKIP() << "this lavapipe, or this build, has no cooperative matrices";
  }

  void TearDown() override {
    imposter().vendor = imposter().driver = 0;
    imposter().least_subgroup = imposter().most_subgroup = 0;
    imposter().has_mixed_dot_products = false;
    unsetenv("IMPOSTER_MATRICES");  // NOLINT(concurrency-mt-unsafe)
  }
};

TEST_F(Matrices, AmdsOwnDriversOnlyEmulateThemBeforeRdna3) {
  imposter().vendor = 0x1002;
  for (const VkDriverId driver :
       {VK_DRIVER_ID_AMD_PROPRIETARY, VK_DRIVER_ID_AMD_OPEN_SOURCE, VK_DRIVER_ID_MESA_RADV}) {
    imposter().driver = driver;
    imposter().has_mixed_dot_products = false;
    EXPECT_EQ(are_used(), driver == VK_DRIVER_ID_MESA_RADV) << driver;
    imposter().has_mixed_dot_products = true;
    EXPECT_TRUE(are_used()) << driver;
  }
}

TEST_F(Matrices, IntelsAreUsedFromXe2On) {
  imposter().vendor = 0x8086;
  imposter().most_subgroup = 32;
  imposter().least_subgroup = 8;
  EXPECT_FALSE(are_used());
  imposter().least_subgroup = 16;
  EXPECT_TRUE(are_used());
}

TEST_F(Matrices, AGroupMustHaveTwoSubgroupsOfAnySize) {
  imposter().most_subgroup = 64;
  EXPECT_TRUE(are_used());
  imposter().most_subgroup = 128;
  EXPECT_FALSE(are_used());
}

TEST_F(Matrices, EachSideIs8Or16) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  for (const char* shape : {"16x16x16", "8x16x16", "16x8x8"}) {
    setenv("IMPOSTER_MATRICES", shape, 1);
    EXPECT_THAT(details(), EndsWith(std::string("cooperative matrices of ") + shape));
  }
  for (const char* shape : {"4x8x8", "16x32x16", "16x16x64"}) {
    setenv("IMPOSTER_MATRICES", shape, 1);
    EXPECT_FALSE(are_used()) << shape;
  }
  // NOLINTEND(concurrency-mt-unsafe)
}

constexpr VkMemoryPropertyFlags kOnCard = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCacheable = kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

auto types_for(gpu::Card::Kind kind, const std::vector<VkMemoryPropertyFlags>& types) {
  gpu::vulkan::Adapter adapter{.card = {.kind = kind}};
  for (const auto flags : types)
    adapter.memory.memoryTypes[adapter.memory.memoryTypeCount++] = {flags};
  return [adapter](Purpose purpose, std::uint32_t allowed = ~0U) {
    return gpu::vulkan::rank_memory_types(adapter, allowed, purpose);
  };
}

TEST(MemoryTypes, ADiscreteCardKeepsItsWindowForParameters) {
  const auto ranked =
      types_for(gpu::Card::Kind::Discrete, {0, kOnCard, kMappable, kOnCard | kMappable, kCacheable,
                                            kOnCard | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD});
  EXPECT_THAT(ranked(Purpose::Device), ElementsAre(1, 3));
  EXPECT_THAT(ranked(Purpose::Upload), ElementsAre(2, 4, 3));
  EXPECT_THAT(ranked(Purpose::Download), ElementsAre(4, 2, 3));
  EXPECT_THAT(ranked(Purpose::Parameters), ElementsAre(3, 2, 4));
  EXPECT_THAT(ranked(Purpose::Download, 0b1111), ElementsAre(2, 3));
}

TEST(MemoryTypes, AnIntegratedCardMayUseTheHostsMemory) {
  const auto ranked =
      types_for(gpu::Card::Kind::Integrated, {kMappable, kOnCard, kOnCard | kCacheable});
  EXPECT_THAT(ranked(Purpose::Device), ElementsAre(1, 2, 0));
  EXPECT_THAT(ranked(Purpose::Download), ElementsAre(2, 0));
}

TEST(Allocations, ThousandsOfSmallOnesShareAFewAndLargeOnesStopAtTheLimit) {
  const std::shared_ptr<gpu::Driver> driver = open_own_driver();
  const int before = imposter().allocations;
  std::vector<std::shared_ptr<gpu::Memory>> held;
  const auto take = [&](std::size_t bytes) {
    held.push_back(driver->allocate(gpu::Memory::Kind::Device, bytes));
  };
  for (int i = 0; i < 1000; ++i) take(32 << 10);
  EXPECT_EQ(imposter().allocations - before, 2);

  const auto take_for_ever = [&] {
    for (;;) take(5 << 20);
  };
  EXPECT_THAT(take_for_ever, fails_with(ErrorCode::OutOfMemory, "allows only 16 allocations"));
  EXPECT_THAT([&] { take(driver->limits().allocation_bytes + 256); },
              fails_with(ErrorCode::OutOfMemory, "the driver's limit"));
  held.clear();
  EXPECT_EQ(imposter().allocations, before);
}

TEST(Submissions, MuchWorkGoesInPartsAndAFailureBetweenThemLosesTheDevice) {
  using Kind = gpu::Memory::Kind;
  constexpr std::size_t kBytes = 4 << 20;
  const std::shared_ptr<gpu::Driver> driver = open_own_driver();
  const auto up = driver->allocate(Kind::Upload, kBytes);
  const auto down = driver->allocate(Kind::Download, kBytes);
  const auto both = driver->allocate(Kind::Device, 2 * kBytes);
  std::vector<gpu::Command> relay;
  gpu::Range from{up, 0, kBytes};
  for (std::size_t hop = 0; hop <= 70; ++hop) {
    const gpu::Range to =
        hop < 70 ? gpu::Range{both, hop % 2 * kBytes, kBytes} : gpu::Range{down, 0, kBytes};
    relay.push_back({.barrier = true, .from = std::exchange(from, to), .to = to});
  }
  const auto queue = driver->open_queue();
  const auto recording = queue->record(relay, gpu::Recording::Use::Repeated);

  std::byte baton{7};
  up->write(kBytes - 1, {&baton, 1});
  const int before = imposter().submissions;
  queue->submit(recording);
  ASSERT_TRUE(queue->wait(std::chrono::minutes(1)));
  EXPECT_EQ(imposter().submissions - before, 3);
  baton = {};
  down->read(kBytes - 1, {&baton, 1});
  EXPECT_EQ(baton, std::byte{7});

  imposter().calls_until_shortage = 3;  // The fence is reset, and the first part goes.
  EXPECT_THAT([&] { queue->submit(recording); }, fails_with(ErrorCode::Failed, "half way"));
  EXPECT_TRUE(driver->lost());
}

TEST(Closing, DestroysTheDeviceUnderItsUsersAndRefusesThem) {
  const int devices = imposter().devices;
  const std::shared_ptr<gpu::Driver> driver = open_own_driver();
  const auto from = driver->allocate(gpu::Memory::Kind::Upload, 256);
  const auto to = driver->allocate(gpu::Memory::Kind::Device, 256);
  const gpu::Command copy{.from = {from, 0, 256}, .to = {to, 0, 256}};
  on_threads(4, [&](int thread) {
    const auto work_for_ever = [&] {
      const auto queue = driver->open_queue();
      for (int round = 0;; ++round) {
        if (thread == 0 && round == 20) driver->close();
        const auto own = driver->allocate(gpu::Memory::Kind::Device, 256);
        queue->submit(
            queue->record({{{.from = copy.from, .to = {own, 0, 256}}}}, gpu::Recording::Use::Once));
        ASSERT_TRUE(queue->wait(std::chrono::minutes(1)));
      }
    };
    EXPECT_THAT(work_for_ever, fails_with(ErrorCode::DeviceUnavailable, "exiting"));
  });
  EXPECT_EQ(imposter().devices, devices);
  const std::byte one{1};
  EXPECT_THAT([&] { from->write(0, {&one, 1}); },
              fails_with(ErrorCode::DeviceUnavailable, "exiting"));
  driver->close();
}

std::filesystem::path only_file(const TemporaryFolder& folder) {
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder.path),
                                                 {});
  EXPECT_EQ(files.size(), 1);
  return files.at(0);
}

TEST(Cache, AFileIsReadOnlyIfItIsWholeAndForThisDriver) {
  const TemporaryFolder folder;
  VkPhysicalDeviceProperties card{.driverVersion = 1, .vendorID = 2, .deviceID = 3};
  const gpu::vulkan::CacheFile file(folder.path, card);
  EXPECT_THAT(file.read(), IsEmpty());
  const std::vector<std::byte> data(37, std::byte{5});
  on_threads(4, [&](int /*thread*/) {
    for (int round = 0; round < 20; ++round) {
      file.write(data);
      ASSERT_EQ(file.read(), data);
    }
  });

  ++card.driverVersion;
  EXPECT_THAT(gpu::vulkan::CacheFile(folder.path, card).read(), IsEmpty());
  const std::filesystem::path path = only_file(folder);
  std::ifstream stream(path, std::ios::binary);
  const std::string whole(std::istreambuf_iterator<char>(stream), {});
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, at)}) {
      folder.write(path.filename(), damaged);
      EXPECT_THAT(file.read(), IsEmpty()) << at;
    }
  }

  const gpu::vulkan::CacheFile unwritable(path / "under-a-file", card);
  unwritable.write(data);
  EXPECT_THAT(unwritable.read(), IsEmpty());
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment meanwhile.
TEST(Cache, TheNextDriverStartsFromWhatOneHasCompiled) {
  const TemporaryFolder folder;
  setenv("FERRULE_CACHE", folder.path.c_str(), 1);
  const auto bytes_at_start = [] {
    const std::shared_ptr<gpu::Driver> driver = open_own_driver();
    driver->load(gpu::vulkan::embedded_kernels().back().variant);
    const auto memory = driver->allocate(gpu::Memory::Kind::Device, 256);
    driver->open_queue()->record({{{.from = {memory, 0, 4}, .to = {memory, 4, 4}}}},
                                 gpu::Recording::Use::Once);
    return imposter().cache_bytes_offered.load();
  };
  EXPECT_EQ(bytes_at_start(), 0);
  EXPECT_GT(bytes_at_start(), 0);
  folder.write(only_file(folder).filename(), std::string(100, 'x'));
  EXPECT_EQ(bytes_at_start(), 0);
  EXPECT_GT(bytes_at_start(), 0);
  setenv("FERRULE_CACHE", "0", 1);
  EXPECT_EQ(bytes_at_start(), 0);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace ferrule::testing
