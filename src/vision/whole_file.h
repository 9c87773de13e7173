#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::vision {

/// Gives `parse` the bytes of a file that has at most `most`. Errors gain the file's name.
template <class Parse>
auto parse_file(const std::filesystem::path& path, std::uint64_t most, const Parse& parse) {
  return in_context([&] { return display(path); },
                    [&] {
                      File file(path);
                      if (file.size() > most) {
                        invalid("expected at most {} bytes, got {}", most, file.size());
                      }
                      std::vector<std::byte> bytes(file.size());
                      file.read(0, bytes);
                      return parse(bytes);
                    });
}

}  // namespace ferrule::vision
