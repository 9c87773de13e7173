#include "files.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {
namespace {

/// Some file systems take names that differ only in case for the same.
std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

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

}  // namespace

std::vector<fs::path> output_files(const fs::path& folder, const std::vector<std::string>& names,
                                   std::string_view extension,
                                   const std::vector<std::string>& sources) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());

  std::set<fs::path> protected_files;
  for (const std::string& source : sources) protected_files.insert(fs::canonical(source, error));

  std::set<std::string> taken;
  std::vector<fs::path> files;
  for (const std::string& name : names) {
    const std::string wanted = file_stem(name);
    std::string stem = wanted;
    for (int n = 2; !taken.insert(lower_case(stem)).second; ++n)
      stem = formatted("{}-{}", wanted, n);
    const fs::path& file = files.emplace_back(folder / formatted("{}{}", stem, extension));
    if (fs::exists(file) && protected_files.contains(fs::canonical(file))) {
      fail("the output would replace the input {}: choose another --out", file.string());
    }
  }
  return files;
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  if (!file) fail("{}: cannot be written", path.string());
}

}  // namespace ferrule::cli
