#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// Names for the files that a subcommand writes into a folder.
namespace ferrule::cli {

/// A distinct stem for each name. Whatever the name holds, a file of that stem lies in the folder
/// itself. The second "a" becomes "a-2".
std::vector<std::string> file_stems(const std::vector<std::string>& names);

/// A distinct file in the folder for each stem.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder,
                                            const std::vector<std::string>& stems,
                                            std::string_view extension);

}  // namespace ferrule::cli
