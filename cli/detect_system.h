#pragma once

#include <cstdio>
#include <filesystem>

/// What `ferrule detect` asks of the operating system.
namespace ferrule::cli {

/// Opens a file for writing only if this call makes it. Otherwise null, with the cause in errno.
std::FILE* create_exclusively(const std::filesystem::path& path);

bool stderr_is_terminal();

}  // namespace ferrule::cli
