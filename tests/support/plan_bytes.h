#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1  // GCC cannot follow them at -Og.
#include <xxhash.h>

// Takes plans apart and puts them together as docs/plans.md says, with none of the library's code.
namespace ferrule::testing {

inline constexpr std::string_view kPlanMagic = "\211FPLAN\r\n";

/// The size of the header, and of each row of the table.
inline constexpr std::size_t kPlanRow = 24;

struct PlanSection {
  std::string kind;
  std::string bytes;
};

constexpr std::uint64_t plan_padded(std::uint64_t size) { return (size + 63) / 64 * 64; }

template <class Number>
Number number_at(const std::string& plan, std::size_t offset) {
  Number number = 0;
  if (offset + sizeof number <= plan.size()) std::memcpy(&number, &plan[offset], sizeof number);
  return number;
}

template <class Number>
void put_number(std::string& plan, std::size_t offset, Number number) {
  std::memcpy(&plan[offset], &number, sizeof number);
}

inline std::uint64_t end_of_table(const std::string& plan) {
  return plan_padded(kPlanRow * (std::uint64_t{number_at<std::uint32_t>(plan, 12)} + 1));
}

/// None if the table does not fit the bytes. Checksums are not looked at.
inline std::vector<PlanSection> sections_in(const std::string& plan) {
  std::uint64_t offset = end_of_table(plan);
  std::vector<PlanSection> sections;
  for (std::size_t row = 1; row <= number_at<std::uint32_t>(plan, 12); ++row) {
    const auto size = number_at<std::uint64_t>(plan, (row * kPlanRow) + 8);
    if (offset > plan.size() || size > plan.size() - offset) return {};
    const std::string kind = plan.substr(row * kPlanRow, 8);
    sections.push_back({kind.substr(0, kind.find('\0')), plan.substr(offset, size)});
    offset += plan_padded(size);
  }
  return sections;
}

/// With the checksum that its table now has.
inline std::string with_sound_table(std::string plan) {
  const std::uint64_t end = end_of_table(plan);
  if (end <= plan.size()) put_number(plan, 16, XXH3_64bits(&plan[kPlanRow], end - kPlanRow));
  return plan;
}

inline std::string plan_of(const std::vector<PlanSection>& sections) {
  std::string plan(kPlanMagic);
  plan.resize(plan_padded(kPlanRow * (sections.size() + 1)));
  put_number(plan, 8, std::uint32_t{1});
  put_number(plan, 12, static_cast<std::uint32_t>(sections.size()));
  std::size_t row = kPlanRow;
  for (const PlanSection& section : sections) {
    std::string padded = section.bytes;
    padded.resize(plan_padded(padded.size()));
    section.kind.copy(&plan[row], 8);
    put_number(plan, row + 8, std::uint64_t{section.bytes.size()});
    put_number(plan, row + 16, XXH3_64bits(padded.data(), padded.size()));
    plan += padded;
    row += kPlanRow;
  }
  return with_sound_table(plan);
}

}  // namespace ferrule::testing
