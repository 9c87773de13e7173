#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ferrule/plan.h"

// The text of a plan's `profiles` section, which docs/plans.md describes.
namespace ferrule::session {

std::string profiles_to_text(const std::vector<ShapeProfile>& profiles);

/// Throws InvalidArgument for anything else than such a text.
std::vector<ShapeProfile> profiles_from_text(std::string_view text);

}  // namespace ferrule::session
