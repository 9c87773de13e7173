#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "session/support/models.h"
#include "session/support/process.h"

namespace ferrule::testing {

/// A file of the zip.
inline std::filesystem::path unpacked(const std::filesystem::path& name) {
  return std::filesystem::absolute(u8"" UNPACKED / name).make_preferred();
}

inline std::string utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// Writes the model, and returns its path.
inline std::filesystem::path save(const Bytes& model, const TemporaryFolder& folder,
                                  const std::filesystem::path& name) {
  folder.write(name, {reinterpret_cast<const char*>(model.data()), model.size()});
  return folder.path / name;
}

}  // namespace ferrule::testing
