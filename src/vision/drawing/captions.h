#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/detection.h"
#include "vision/drawing/lettering.h"

namespace ferrule::vision {

/// The lettering for the tags of some names. Any number of threads may use one.
class Captions {
 public:
  explicit Captions(std::span<const std::string> names);

  /// Whether the detection's name is one of those names, or just its class's number.
  bool knows(const Detection& detection) const;

  /// The pieces of a known detection's name and score, from left to right.
  std::vector<const Lettering*> of(const Detection& detection) const;

  /// The names with a letter that no font has. Their classes' numbers stand in for them.
  const std::vector<std::string>& without_font() const { return without_font_; }

 private:
  /// Null for a name that shows nothing.
  std::map<std::string, std::unique_ptr<const Lettering>> letterings_;
  std::map<std::string_view, Lettering> pieces_;  ///< What numbers and scores are made of.
  std::vector<std::string> without_font_;
};

}  // namespace ferrule::vision
