#include "session/plan_format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

// With GCC, xxHash is half as fast at -O2 and does not compile at -Og.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC optimize("O3")
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif

#include "base/errors.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/spans.h"
#include "onnx/import.h"

namespace ferrule::session {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied as plans store them");

using Tag = std::array<char, 8>;

constexpr Tag kPlanMagic = {'\x89', 'F', 'P', 'L', 'A', 'N', '\r', '\n'};
constexpr std::uint32_t kPlanVersion = 1;
constexpr std::uint32_t kLastPossibleVersion = 255;
constexpr std::uint64_t kSectionAlignment = 64;

struct PlanHeader {
  Tag magic;
  std::uint32_t version;
  std::uint32_t sections;
  std::uint64_t checksum;  ///< Of the table and its padding.
};

struct TableRow {
  Tag kind;
  std::uint64_t size;
  std::uint64_t checksum;  ///< Of the section and its padding.
};

static_assert(sizeof(PlanHeader) == 24 && sizeof(TableRow) == 24);

constexpr std::uint64_t with_padding(std::uint64_t size) {
  return (size + kSectionAlignment - 1) / kSectionAlignment * kSectionAlignment;
}

/// The table's rows and their padding.
constexpr std::uint64_t table_size(std::uint64_t sections) {
  return with_padding(sizeof(PlanHeader) + (sections * sizeof(TableRow))) - sizeof(PlanHeader);
}

std::span<const std::byte> padding_for(std::uint64_t size) {
  static constexpr std::array<std::byte, kSectionAlignment> kZeros{};
  return std::span(kZeros).first(with_padding(size) - size);
}

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  Checksum& add(std::span<const std::byte> bytes) {
    if (!bytes.empty()) XXH3_64bits_update(&state_, bytes.data(), bytes.size());
    return *this;
  }
  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

[[noreturn]] void plan_is_damaged(const std::string& how) {
  invalid("it is damaged: {}; build or copy it again", how);
}

[[noreturn]] void plan_is_truncated(std::uint64_t size) {
  invalid("it is truncated: it ends after {} bytes; build or copy it again", size);
}

void expect_read(const std::error_code& error) {
  if (!error) return;
  fail(ErrorCode::NotFound, "cannot read the file: {}",
       error == std::errc::result_out_of_range ? "it shrank while it was being read"
                                               : error.message());
}

}  // namespace

bool is_plan(std::span<const std::byte> head) {
  return head.size() >= sizeof(Tag) &&
         std::memcmp(head.data(), kPlanMagic.data(), sizeof(Tag)) == 0;
}

std::uint64_t plan_size(const std::vector<Section>& sections) {
  std::uint64_t size = sizeof(PlanHeader) + table_size(sections.size());
  for (const Section& section : sections) size += with_padding(section.contents.size);
  return size;
}

void write_plan(std::vector<Section> sections, const Sink& sink) {
  std::vector<std::byte> table(table_size(sections.size()));
  for (std::size_t i = 0; i < sections.size(); ++i) {
    const Blob& contents = sections[i].contents;
    TableRow row{{},
                 contents.size,
                 Checksum().add(contents.bytes()).add(padding_for(contents.size)).value()};
    sections[i].kind.copy(row.kind.data(), row.kind.size());
    std::memcpy(&table[i * sizeof(row)], &row, sizeof(row));
  }
  const PlanHeader header{kPlanMagic, kPlanVersion, static_cast<std::uint32_t>(sections.size()),
                          Checksum().add(table).value()};
  sink(std::as_bytes(std::span(&header, 1)));
  sink(table);
  for (Section& section : sections) {
    const Blob contents = std::exchange(section.contents, {});
    sink(contents.bytes());
    sink(padding_for(contents.size));
  }
}

std::optional<PlanReader> PlanReader::open(const std::filesystem::path& path, bool mapped) {
  PlanReader reader;
  reader.file_ = SharedFile::open(path);
  std::array<std::byte, sizeof(Tag)> head{};
  if (!reader.file_ || reader.file_->read(0, head) || !is_plan(head)) return std::nullopt;
  reader.name_ = format("plan \"{}\"", display(path));
  reader.size_ = reader.file_->size();
  onnx::reading(reader.name_, [&] {
    reader.read_table();
    if (!mapped) return;
    const Blob mapping = reader.file_->map();
    reader.memory_ = mapping.bytes();
    reader.owner_ = mapping.data;
  });
  return reader;
}

std::optional<PlanReader> PlanReader::open(std::span<const std::byte> bytes,
                                           const std::shared_ptr<const void>& owner,
                                           const std::string& name) {
  if (!is_plan(bytes)) return std::nullopt;
  PlanReader reader;
  reader.name_ = name.empty() ? format("plan of {} bytes", bytes.size()) : name;
  reader.size_ = bytes.size();
  reader.memory_ = bytes;
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % kAlignment == 0) reader.owner_ = owner;
  onnx::reading(reader.name_, [&] { reader.read_table(); });
  return reader;
}

void PlanReader::read_table() {
  PlanHeader header{};
  if (size_ < sizeof(header)) plan_is_truncated(size_);
  copy(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.version == 0 || header.version > kLastPossibleVersion) {
    plan_is_damaged("its header names no version");
  }
  if (header.version != kPlanVersion) {
    unsupported(
        "its format has version {}, and this ferrule reads version {}; upgrade ferrule, or "
        "build the plan again",
        header.version, kPlanVersion);
  }
  std::uint64_t offset = sizeof(header) + table_size(header.sections);
  if (size_ < offset) plan_is_truncated(size_);
  std::vector<std::byte> table(table_size(header.sections));
  copy(sizeof(header), table);
  if (Checksum().add(table).value() != header.checksum) {
    plan_is_damaged("its table does not match its checksum");
  }
  for (std::size_t i = 0; i < header.sections; ++i) {
    TableRow row{};
    std::memcpy(&row, &table[i * sizeof(row)], sizeof(row));
    if (row.size > size_ || with_padding(row.size) > size_ - offset) plan_is_truncated(size_);
    entries_.push_back(
        {{row.kind.begin(), std::ranges::find(row.kind, '\0')}, offset, row.size, row.checksum});
    offset += with_padding(row.size);
  }
  if (offset != size_)
    plan_is_damaged(format("it has {} bytes, and should have {}", size_, offset));
}

std::vector<std::size_t> PlanReader::find(std::string_view kind) const {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].kind == kind) found.push_back(i);
  }
  return found;
}

Blob PlanReader::read(std::size_t section) const {
  const Entry& entry = entries_[section];
  const std::shared_ptr<std::byte> memory = allocate_returnable(with_padding(entry.size));
  expect_sound(section, check(entry, memory.get()));
  return {memory, entry.size};
}

std::vector<Blob> PlanReader::read_all(std::span<const Keep> keep, const Loop& loop) const {
  std::uint64_t together = 0;
  for (std::size_t i = 0; i < entries_.size() && !owner_; ++i) {
    if (keep[i] == Keep::Together) together += with_padding(entries_[i].size);
  }
  std::shared_ptr<std::byte> rest_of_block = allocate_returnable(together);
  std::vector<std::byte*> places(entries_.size());
  std::vector<Blob> kept(entries_.size());
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (keep[i] == Keep::No) continue;
    if (owner_) {
      kept[i] = {{owner_, memory_.data() + entry.offset}, entry.size};
      continue;
    }
    const std::uint64_t room = with_padding(entry.size);
    const std::shared_ptr<std::byte> memory =
        keep[i] == Keep::Alone
            ? allocate_returnable(room)
            : std::exchange(rest_of_block, {rest_of_block, rest_of_block.get() + room});
    places[i] = memory.get();
    kept[i] = {memory, entry.size};
  }

  std::vector<Outcome> outcomes(entries_.size());
  loop(entries_.size(), [&](std::size_t i) {
    // Pages of a mapped file that no session needs are left out of the process.
    const bool is_at_hand = places[i] == nullptr && (!file_ || keep[i] != Keep::No);
    outcomes[i] = is_at_hand ? check_in_place(entries_[i]) : check(entries_[i], places[i]);
  });
  for (std::size_t i = 0; i < entries_.size(); ++i) expect_sound(i, outcomes[i]);
  return kept;
}

void PlanReader::copy_to(const Sink& sink) const {
  if (!file_) return sink(memory_);
  std::vector<std::byte> buffer(std::size_t{1} << 20);
  for (std::uint64_t offset = 0; offset < size_; offset += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(buffer.size(), size_ - offset));
    copy(offset, buffer);
    sink(buffer);
  }
}

std::error_code PlanReader::try_copy(std::uint64_t offset, std::span<std::byte> to) const noexcept {
  if (file_) return file_->read(offset, to);
  copy_range(memory_.subspan(offset, to.size()), to.begin());
  return {};
}

void PlanReader::copy(std::uint64_t offset, std::span<std::byte> to) const {
  expect_read(try_copy(offset, to));
}

PlanReader::Outcome PlanReader::check(const Entry& entry, std::byte* destination) const noexcept {
  // A piece is summed while it is still in the core's cache.
  constexpr std::uint64_t kPiece = 256 << 10;
  std::array<std::byte, 32 << 10> scratch;
  const std::uint64_t size = with_padding(entry.size);
  const std::uint64_t step = destination != nullptr ? kPiece : scratch.size();
  Checksum checksum;
  for (std::uint64_t done = 0; done < size; done += step) {
    const std::span piece(destination != nullptr ? destination + done : scratch.data(),
                          std::min(step, size - done));
    if (const std::error_code error = try_copy(entry.offset + done, piece)) return {error};
    checksum.add(piece);
  }
  return {.is_sound = checksum.value() == entry.checksum};
}

PlanReader::Outcome PlanReader::check_in_place(const Entry& entry) const noexcept {
  const std::span bytes = memory_.subspan(entry.offset, with_padding(entry.size));
  return {.is_sound = Checksum().add(bytes).value() == entry.checksum};
}

void PlanReader::expect_sound(std::size_t section, const Outcome& outcome) const {
  expect_read(outcome.error);
  if (outcome.is_sound) return;
  plan_is_damaged(format("section {}, from byte {} on, does not match its checksum", section,
                         entries_[section].offset));
}

}  // namespace ferrule::session
