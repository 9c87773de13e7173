#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "ferrule/output_file.h"
#include "system.h"

namespace ferrule::cli {

using Paths = std::vector<std::filesystem::path>;

/// Every file that a subcommand writes or removes goes through this. It never touches an input,
/// under any of its names, and replaces another file only with `overwrite`.
///
/// Any number of threads may use one at once.
class Outputs {
 public:
  Outputs(const Paths& inputs, bool overwrite);

  /// Throws unless all the files can be written. For before the long work.
  void check(const Paths& files) const;

  /// The file will be no more readable than its `sources`.
  OutputFile create(const std::filesystem::path& file,
                    std::span<const std::filesystem::path> sources = {}) const;

  /// How another writer is to treat the file. Throws if it may not be written.
  OutputFile::Existing allow(const std::filesystem::path& file) const;

  /// To add to a file, which loses nothing and so needs no `overwrite`.
  OutputFile append(const std::filesystem::path& file) const;

  void remove(const std::filesystem::path& file) const;

 private:
  void refuse_losses(const Paths& files) const;
  void refuse_input(const std::filesystem::path& file) const;

  std::map<FileIdentity, std::filesystem::path> inputs_;
  bool overwrite_;
};

void make_folder(const std::filesystem::path& folder);

/// Whether the name is taken, if only by a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

}  // namespace ferrule::cli
