#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ferrule/video.h"
#include "vision/video/ffmpeg.h"

namespace ferrule::vision {

/// How ffmpeg is to open a source.
struct Input {
  /// Throws NotFound for a file or a camera that is not there.
  Input(const Ffmpeg& ffmpeg, const VideoSource& source, bool is_asked_live);

  std::string name;  ///< For messages.
  Words arguments;
  bool is_live;
  bool is_file = false;       ///< A regular one, which can be read again.
  bool is_cut = false;        ///< In a way that ffmpeg may not notice.
  os::Handle standard_input;  ///< None unless that is the source.
};

/// The address of a camera, by its number or name, in ffmpeg's list of Windows's devices. Throws
/// NotFound, which names those that there are.
std::string directshow_camera(std::string_view list, std::string_view wanted);

}  // namespace ferrule::vision
