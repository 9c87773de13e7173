#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdlib>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ferrule/session.h"

namespace ferrule::testing {

/// What `FERRULE_TEST_DEVICES` lists between commas, such as "vulkan" or "cuda:0,cuda:1". One that
/// is not there fails its tests.
inline std::vector<std::string> test_devices(const char* otherwise = "cpu,reference") {
  const char* chosen = std::getenv("FERRULE_TEST_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> names(1);
  for (const char c : std::string(chosen != nullptr ? chosen : otherwise)) {
    c == ',' ? (void)names.emplace_back() : names.back().push_back(c);
  }
  return names;
}

inline std::string test_name(const ::testing::TestParamInfo<std::string>& device) {
  std::string name = device.param;
  std::erase(name, ':');
  return name;
}

/// The base of tests that every device must pass.
class OnDevice : public ::testing::TestWithParam<std::string> {
 public:
  static bool on_gpu() { return GetParam() != "cpu" && GetParam() != "reference"; }

 protected:
  static Device device() { return Device::open(GetParam()); }

  static Session load(std::span<const std::byte> model, SessionOptions options = {}) {
    if (!options.device) options.device = device();
    return Session(model, options);
  }
};

}  // namespace ferrule::testing

/// Runs the TEST_Ps of a fixture that derives from OnDevice once on each of `test_devices()`.
#define FERRULE_ON_EVERY_DEVICE(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::ferrule::testing::test_devices()), \
                           ::ferrule::testing::test_name)

/// The same for a suite with no fixture of its own.
#define FERRULE_DEVICE_SUITE(Suite)           \
  using Suite = ::ferrule::testing::OnDevice; \
  FERRULE_ON_EVERY_DEVICE(Suite)
