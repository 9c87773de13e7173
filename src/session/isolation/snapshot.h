#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "runtime/device.h"
#include "session/isolation/worker.h"

namespace ferrule::isolation {

/// What each of a session's workers loads: the model as it is now, with its external data, whatever
/// becomes of the files. It is a copy, unless `options` asks that a plan's file be mapped.
Worker::Task snapshot(const std::filesystem::path& path, const runtime::Device& device,
                      const SessionOptions& options);
Worker::Task snapshot(std::span<const std::byte> bytes, const runtime::Device& device,
                      const SessionOptions& options);

}  // namespace ferrule::isolation
