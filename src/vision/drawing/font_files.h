#pragma once

#include <filesystem>
#include <vector>

namespace ferrule::vision {

/// The font files that FERRULE_FONTS names, or else those in the system's and the user's folders.
/// Those that suit a tag come first. None is opened, and what cannot be listed is passed over.
std::vector<std::filesystem::path> font_files();

}  // namespace ferrule::vision
