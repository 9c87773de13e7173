// A worker's own clock.
#include <gtest/gtest.h>

#include <chrono>
#include <optional>

#include "session/isolation/pace.h"

namespace ferrule::testing {
namespace {

using namespace std::chrono_literals;

TEST(Pace, LeavesOutTheWaitForACore) {
  isolation::Pace pace;
  pace.observe(10s, {0s, 1}, false);
  EXPECT_EQ(pace.had(), 0s);
  pace.observe(10s, {640ms, 64}, false);
  EXPECT_EQ(pace.had(), 10ms);
  pace.observe(10s, {640ms, 0}, false);  // It may have got to sleep only just now.
  EXPECT_EQ(pace.had(), 10ms);
  EXPECT_EQ(pace.silence(), 0s);
}

TEST(Pace, CountsWorkAndSleep) {
  for (const bool knows_threads : {true, false}) {
    const auto threads = [&](int count) {
      return knows_threads ? std::optional(count) : std::nullopt;
    };
    isolation::Pace pace;
    pace.observe(2s, {0s, threads(0)}, false);
    EXPECT_EQ(pace.had(), 2s);
    EXPECT_EQ(pace.silence(), 2s);
    pace.observe(1s, {0s, threads(0)}, true);
    EXPECT_EQ(pace.silence(), 0s);
    pace.observe(1s, {4s, threads(4)}, false);
    EXPECT_EQ(pace.had(), 4s);
    EXPECT_EQ(pace.silence(), 0s);
  }
}

}  // namespace
}  // namespace ferrule::testing
