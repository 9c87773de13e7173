// What every driver must do, as far as copies show it.
#include <gtest/gtest.h>

#include <chrono>
#include <random>

#include "gpu/drivers.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using Kind = gpu::Memory::Kind;
using Use = gpu::Recording::Use;

/// Bytes that go up to the device, move there, and come down again, at odd offsets.
struct RoundTrip {
  RoundTrip(gpu::Driver& driver, std::size_t room)
      : bytes(room - 8),
        up(driver.allocate(Kind::Upload, room)),
        down(driver.allocate(Kind::Download, room)) {
    const auto first = driver.allocate(Kind::Device, room);
    const auto second = driver.allocate(Kind::Device, room);
    commands = {{.from = {up, 1, bytes}, .to = {first, 3, bytes}},
                {.barrier = true, .from = {first, 3, bytes}, .to = {second, 8, bytes}},
                {.barrier = true, .from = {second, 8, bytes}, .to = {down, 5, bytes}}};
  }

  void send(unsigned seed) {
    std::minstd_rand engine(seed);
    sent.resize(bytes);
    for (std::byte& byte : sent) byte = static_cast<std::byte>(engine());
    up->write(1, sent);
  }

  bool arrived() const {
    std::vector<std::byte> received(bytes);
    down->read(5, received);
    return received == sent;
  }

  std::size_t bytes;
  std::shared_ptr<gpu::Memory> up;
  std::shared_ptr<gpu::Memory> down;
  std::vector<gpu::Command> commands;
  std::vector<std::byte> sent;
};

constexpr std::chrono::minutes kAmpleTime(1);

TEST(Driver, ReplaysARecordingThatAloneHoldsItsMemory) {
  for (const auto& driver : gpu_drivers()) {
    const auto queue = driver->open_queue();
    EXPECT_TRUE(queue->wait({}));
    RoundTrip trip(*driver, 1024);
    const auto recording = queue->record(std::exchange(trip.commands, {}), Use::Repeated);
    for (unsigned round = 1; round < 4; ++round) {
      trip.send(round);
      queue->submit(recording);
      ASSERT_TRUE(queue->wait(kAmpleTime));
      EXPECT_TRUE(trip.arrived()) << round;
    }
  }
}

TEST(Driver, KeepsAllocationsApartWhileOthersComeAndGo) {
  for (const auto& driver : gpu_drivers()) {
    Random random(1);
    const auto queue = driver->open_queue();
    std::vector<RoundTrip> trips;
    for (unsigned round = 1; round <= 100; ++round) {
      if (trips.size() == 12) trips.erase(trips.begin() + random.integer(0, 11));
      trips.emplace_back(*driver, 256 * (round == 50 ? 20'000 : random.integer(1, 40))).send(round);
      std::vector<gpu::Command> all;
      // Each stage of every trip, and then the next stage, so that an overlap would show.
      for (std::size_t stage = 0; stage < 3 && round % 10 == 0; ++stage) {
        for (const RoundTrip& trip : trips) all.push_back(trip.commands[stage]);
      }
      if (all.empty()) continue;
      queue->submit(queue->record(all, Use::Once));
      ASSERT_TRUE(queue->wait(kAmpleTime));
      for (const RoundTrip& trip : trips) ASSERT_TRUE(trip.arrived()) << round;
    }
  }
}

TEST(Driver, TimesEachCommand) {
  for (const auto& driver : gpu_drivers()) {
    const auto queue = driver->open_queue();
    RoundTrip trip(*driver, 1 << 20);
    trip.send(1);
    const auto recording = queue->record(trip.commands, Use::Timed);
    queue->submit(recording);
    ASSERT_TRUE(queue->wait(kAmpleTime));
    const std::vector<std::chrono::nanoseconds> times = recording->timestamps();
    ASSERT_EQ(times.size(), 4);
    EXPECT_TRUE(std::ranges::is_sorted(times));
    EXPECT_GT(times.back(), times.front());
  }
}

TEST(Driver, AQueueMayGoWithWorkInFlight) {
  for (const auto& driver : gpu_drivers()) {
    for (unsigned round = 1; round <= 5; ++round) {
      const auto queue = driver->open_queue();
      RoundTrip trip(*driver, 1 << 20);
      trip.send(round);
      queue->submit(queue->record(trip.commands, Use::Once));
      if (round < 5) continue;
      ASSERT_TRUE(queue->wait(kAmpleTime));
      EXPECT_TRUE(trip.arrived());
    }
  }
}

}  // namespace
}  // namespace ferrule::testing
