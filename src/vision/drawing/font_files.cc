#include "vision/drawing/font_files.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/files.h"
#include "base/system.h"
#include "vision/strings.h"

namespace ferrule::vision {
namespace {

namespace fs = std::filesystem;

struct FontFolder {
  const char* variable;  ///< Its value comes before `path`. Null for a whole path.
  const char* path;
};

#if defined(_WIN32)
constexpr auto kFontFolders =
    std::to_array<FontFolder>({{"WINDIR", "/Fonts"}, {"LOCALAPPDATA", "/Microsoft/Windows/Fonts"}});
#elif defined(__APPLE__)
constexpr auto kFontFolders = std::to_array<FontFolder>(
    {{nullptr, "/System/Library/Fonts"}, {nullptr, "/Library/Fonts"}, {"HOME", "/Library/Fonts"}});
#else
constexpr auto kFontFolders = std::to_array<FontFolder>({{nullptr, "/usr/share/fonts"},
                                                         {nullptr, "/usr/local/share/fonts"},
                                                         {"XDG_DATA_HOME", "/fonts"},
                                                         {"HOME", "/.local/share/fonts"},
                                                         {"HOME", "/.fonts"},
                                                         {"CONDA_PREFIX", "/fonts"}});
#endif

/// The usual sans fonts of Windows, macOS and Linux: for Europe's scripts, and then for Asia's.
constexpr auto kUsualFonts = std::to_array<std::string_view>(
    {"segoeui", "helvetica", "notosans-regular", "dejavusans", "arial", "liberationsans-regular",
     "tahoma", "msyh", "yugothr", "malgun", "nirmala", "leelawui", "hiragino sans gb",
     "applesdgothicneo", "geezapro", "kohinoor", "thonburi", "notosanscjk-regular",
     "droidsansfallbackfull"});

/// Less for a font that suits better, by its file's name in lower case.
int rank_of_font(std::string_view name) {
  const auto usual = std::ranges::find(kUsualFonts, name);
  const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
  const auto rank = static_cast<int>(usual - kUsualFonts.begin());
  if (usual != kUsualFonts.end()) return rank;
  const bool is_styled = std::ranges::any_of(
      std::to_array({"bold", "black", "light", "thin", "italic", "oblique", "condensed", "mono"}),
      has);
  return rank + (is_styled ? 2 : 0) + (has("sans") ? 0 : 1);
}

using RankedFonts = std::vector<std::pair<int, fs::path>>;

void add_fonts_in(const fs::path& folder, RankedFonts& found) {
  // Links may lead in circles.
  constexpr int kDeepest = 8;
  constexpr int kMostEntries = 50'000;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder,
                                         fs::directory_options::follow_directory_symlink |
                                             fs::directory_options::skip_permission_denied,
                                         error);
  for (int seen = 0; !error && entry != end(entry) && seen < kMostEntries; ++seen) {
    if (entry.depth() == kDeepest) entry.disable_recursion_pending();
    std::string name = lower_case(display(entry->path().filename()));
    const bool is_font = name.ends_with(".ttf") || name.ends_with(".otf") ||
                         name.ends_with(".ttc") || name.ends_with(".otc");
    // That one has a placeholder for every letter.
    if (is_font && !name.starts_with("lastresort")) {
      found.emplace_back(rank_of_font(name.erase(name.size() - 4)), entry->path());
    }
    entry.increment(error);
  }
}

}  // namespace

std::vector<fs::path> font_files() {
  std::vector<fs::path> files;
  RankedFonts found;
  const auto take_found = [&] {
    std::ranges::sort(found);
    for (auto& [rank, file] : std::exchange(found, {})) files.push_back(std::move(file));
  };
  const std::string chosen = environment("FERRULE_FONTS");
  for (const std::string& entry : entries_of(chosen)) {
    const fs::path path = from_utf8(entry);
    if (std::error_code ignored; !fs::is_directory(path, ignored)) files.push_back(path);
    add_fonts_in(path, found);
    take_found();
  }
  if (!chosen.empty()) return files;

  for (const auto& [variable, path] : kFontFolders) {
    const std::string start = variable == nullptr ? "" : environment(variable);
    if (variable == nullptr || !start.empty()) add_fonts_in(from_utf8(start + path), found);
  }
  take_found();
  return files;
}

}  // namespace ferrule::vision
