#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "runtime/runner.h"

namespace ferrule::session {

/// A model that is ready to run in this process, and no longer needs its file.
struct Compiled {
  ModelInfo info;
  std::vector<std::string> warnings;
  std::shared_ptr<runtime::Runner> runner;
};

/// `device` is the back end of the one in `options`.
Compiled compile(const std::filesystem::path& path, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options);
Compiled compile(std::span<const std::byte> bytes, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options);

}  // namespace ferrule::session
