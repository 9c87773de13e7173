#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/detection.h"
#include "ferrule/export.h"
#include "ferrule/picture.h"

namespace ferrule {

/// Draws detections: boxes, masks, rotated boxes and key points, with a tag for the name and score.
///
/// Names are drawn with the system's fonts. The variable FERRULE_FONTS names font files and folders
/// to use in their place, separated as in PATH.
///
/// A handle to something immutable: copies are cheap, and any number of threads may use one. One
/// that has been moved from may only be assigned to or destroyed.
class FERRULE_API Annotator {
 public:
  /// Finds the fonts for the classes' `names`, and prepares their lettering.
  explicit Annotator(const ClassNames& names);

  /// The first detection's tag lies on top. A name that the constructor was not given is drawn the
  /// same, but more slowly. Throws InvalidArgument if a mask's pixels do not fill its window.
  void draw(Picture& picture, std::span<const Detection> detections) const;

  /// Says which of the constructor's names no font can draw, and what to install. Their tags show
  /// the class's number. Empty as a rule.
  std::vector<std::string> warnings() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Draws with an Annotator for just these detections, and returns its warnings. For many pictures,
/// keep an Annotator.
FERRULE_API std::vector<std::string> annotate(Picture& picture,
                                              std::span<const Detection> detections);

}  // namespace ferrule
