#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "ferrule/session.h"

namespace ferrule::testing {

/// The base of tests that every device must pass.
class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  static Device device() { return Device::open(GetParam()); }

  static Session load(std::span<const std::byte> model, SessionOptions options = {}) {
    if (!options.device) options.device = device();
    return Session(model, options);
  }
};

}  // namespace ferrule::testing

/// Runs the TEST_Ps of a fixture that derives from OnDevice once on each device that this machine
/// has.
#define FERRULE_ON_EVERY_DEVICE(Suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::ferrule::Device::available()), \
                           [](const auto& info) { return info.param; })

/// The same for a suite with no fixture of its own.
#define FERRULE_DEVICE_SUITE(Suite)           \
  using Suite = ::ferrule::testing::OnDevice; \
  FERRULE_ON_EVERY_DEVICE(Suite)
