#include "file_names.h"

#include <algorithm>
#include <map>

#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {
namespace {

/// Whether Windows takes a file of this name for a device, whatever its extension.
bool names_a_device([[maybe_unused]] const std::string& stem) {
#if defined(_WIN32)
  const std::string name = lower_case(stem.substr(0, stem.find('.')));
  if (name.starts_with("com") || name.starts_with("lpt")) {
    return name.size() == 4 && name[3] >= '0' && name[3] <= '9';
  }
  return name == "aux" || name == "con" || name == "nul" || name == "prn";
#else
  return false;
#endif
}

std::string file_stem(std::string_view name) {
  constexpr std::size_t kLongest = 200;  // File systems allow 255 bytes.
  std::size_t length = std::min(name.size(), kLongest);
  while (length > 0 && length < name.size() && (name[length] & 0xC0) == 0x80) {
    --length;  // A character is not cut in two.
  }
  std::string stem(name.substr(0, length));
  const auto reserved = [](unsigned char c) {
    return c < ' ' ||
           std::string_view("/\\:*?\"<>|").find(static_cast<char>(c)) != std::string::npos;
  };
  std::ranges::replace_if(stem, reserved, '_');
  return stem.empty() || stem.starts_with('.') || names_a_device(stem) ? "_" + stem : stem;
}

std::vector<std::string> distinct(std::vector<std::string> stems) {
  std::map<std::string, int> last_numbers;  // For each stem that is taken.
  for (std::string& stem : stems) {
    const std::string wanted = stem;
    // Some file systems take names that differ only in case for the same.
    int& number = last_numbers[lower_case(wanted)];
    if (number == 0) {
      number = 1;
      continue;
    }
    do {
      stem = formatted("{}-{}", wanted, ++number);
    } while (!last_numbers.emplace(lower_case(stem), 1).second);
  }
  return stems;
}

}  // namespace

std::vector<std::string> file_stems(const std::vector<std::string>& names) {
  std::vector<std::string> stems(names.size());
  std::ranges::transform(names, stems.begin(), file_stem);
  return distinct(stems);
}

std::vector<fs::path> files_in(const fs::path& folder, const std::vector<std::string>& stems,
                               std::string_view extension) {
  std::vector<fs::path> files;
  for (const std::string& stem : distinct(stems)) {
    files.push_back(folder / formatted("{}{}", stem, extension));
  }
  return files;
}

}  // namespace ferrule::cli
