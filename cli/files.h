#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::cli {

/// Makes `folder`, and gives a distinct file in it for each name. Whatever a name holds, its file
/// is in the folder itself. Throws if one of the files would replace one of `sources`.
std::vector<std::filesystem::path> output_files(const std::filesystem::path& folder,
                                                const std::vector<std::string>& names,
                                                std::string_view extension,
                                                const std::vector<std::string>& sources);

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace ferrule::cli
