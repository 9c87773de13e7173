#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/blob.h"
#include "session/plan_system.h"

// A plan file as a list of checksummed sections. docs/plans.md has the format, which every later
// release must be able to read.
namespace ferrule::session {

using Sink = std::function<void(std::span<const std::byte>)>;

/// Whether these are the first bytes of a plan. It takes eight to tell.
bool is_plan(std::span<const std::byte> head);

struct Section {
  std::string_view kind;  ///< Up to eight characters.
  Blob contents;
};

std::uint64_t plan_size(const std::vector<Section>& sections);

/// Gives the sink the file's bytes in order, and lets go of each section once it is written.
void write_plan(std::vector<Section> sections, const Sink& sink);

/// A plan whose header and table have been checked, in memory or in a file. Damage throws
/// InvalidArgument. Any number of threads may use it.
class PlanReader {
 public:
  /// What to do with a section besides checking it.
  enum class Keep : std::uint8_t {
    No,
    Alone,     ///< In memory that is freed with it.
    Together,  ///< In one block with the others like it, which is quicker to fill.
  };

  /// Calls its second argument, which does not throw, for each index below the first.
  using Loop = std::function<void(std::size_t, const std::function<void(std::size_t)>&)>;

  /// None if it is no plan, or no file that can be read. With `mapped`, what is kept stays in it.
  static std::optional<PlanReader> open(const std::filesystem::path& path, bool mapped = false);

  /// None if it is no plan. With an `owner`, what is kept stays in the bytes, if they are aligned.
  static std::optional<PlanReader> open(std::span<const std::byte> bytes,
                                        const std::shared_ptr<const void>& owner = {},
                                        const std::string& name = {});

  /// Such as `plan "a.plan"`. Only the errors of `open` have it already.
  const std::string& name() const { return name_; }

  std::size_t section_count() const { return entries_.size(); }

  /// The numbers of the sections of one kind, in order.
  std::vector<std::size_t> find(std::string_view kind) const;
  std::uint64_t size_of(std::size_t section) const { return entries_[section].size; }

  Blob read(std::size_t section) const;

  /// Checks every section. Those that are not kept come back empty.
  std::vector<Blob> read_all(std::span<const Keep> keep, const Loop& loop) const;

  /// Gives the sink the file's bytes as they are.
  void copy_to(const Sink& sink) const;

 private:
  struct Entry {
    std::string kind;
    std::uint64_t offset;
    std::uint64_t size;
    std::uint64_t checksum;
  };
  struct Outcome {
    std::error_code error;
    bool is_sound = false;
  };

  PlanReader() = default;
  void read_table();
  std::error_code try_copy(std::uint64_t offset, std::span<std::byte> to) const noexcept;
  void copy(std::uint64_t offset, std::span<std::byte> to) const;

  /// Also copies the section and its padding to `destination`, unless that is null.
  Outcome check(const Entry& entry, std::byte* destination) const noexcept;
  Outcome check_in_place(const Entry& entry) const noexcept;
  void expect_sound(std::size_t section, const Outcome& outcome) const;

  std::string name_;
  std::unique_ptr<const SharedFile> file_;  // Null for a plan in memory.
  std::span<const std::byte> memory_;       // Empty for a file that is not mapped.
  std::shared_ptr<const void> owner_;       // Of `memory_`, if sections may stay in it.
  std::uint64_t size_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace ferrule::session
