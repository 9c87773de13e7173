#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "ferrule/options.h"

namespace ferrule::cli {

/// The words that --precision takes.
inline constexpr auto kPrecisions =
    std::to_array<std::pair<std::string_view, Precision>>({{"float32", Precision::Float32},
                                                           {"tf32", Precision::Tf32},
                                                           {"float16", Precision::Float16},
                                                           {"fast", Precision::Fast}});

}  // namespace ferrule::cli
