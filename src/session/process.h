#pragma once

#include <memory>

#include "runtime/device.h"

namespace ferrule::session {

/// The CPU device that sessions share. It and its threads live as long as something uses it.
std::shared_ptr<const runtime::Device> shared_cpu();

}  // namespace ferrule::session
