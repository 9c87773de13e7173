#include "session/plan_contents.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "session/plan_profiles.h"

namespace ferrule::session {
namespace {

// Every release reads these.
constexpr std::string_view kNoteSection = "build";
constexpr std::string_view kModelSection = "model";
constexpr std::string_view kWeightSection = "weight";
constexpr std::string_view kProfilesSection = "profiles";

// These are read only where the fingerprint is the same, and so may change at will.
constexpr std::string_view kSupersededSection = "unread";
constexpr std::string_view kPackedSection = "packed";

constexpr auto kPrecisionNames =
    std::to_array<std::pair<Precision, std::string_view>>({{Precision::Float32, "float32"},
                                                           {Precision::Tf32, "tf32"},
                                                           {Precision::Float16, "float16"},
                                                           {Precision::Fast, "fast"}});

std::size_t only_section(const PlanReader& plan, std::string_view kind) {
  const std::vector<std::size_t> found = plan.find(kind);
  if (found.size() != 1) invalid("expected one section \"{}\", got {}", kind, found.size());
  return found[0];
}

/// Of the first line that is `key=value`; empty if there is none.
std::string_view noted_value(std::string_view note, std::string_view key) {
  constexpr std::size_t kLongestValue = 256;
  while (!note.empty()) {
    const std::string_view line = note.substr(0, note.find('\n'));
    if (line.starts_with(key) && line.substr(key.size()).starts_with('=')) {
      return line.substr(key.size() + 1, kLongestValue);
    }
    note.remove_prefix(std::min(line.size() + 1, note.size()));
  }
  return {};
}

std::string text_of(const BuildNote& note) {
  std::string_view precision;
  for (const auto& [each, name] : kPrecisionNames) {
    if (each == note.precision) precision = name;
  }
  return format("release={}\nfingerprint={}\ntarget={}\noptimize={}\nwinograd={}\nprecision={}\n",
                note.release, note.fingerprint, note.target, note.optimize, note.winograd,
                precision);
}

std::vector<bool> read_superseded(const PlanReader& plan, std::size_t weights) {
  const Blob flags = plan.read(only_section(plan, kSupersededSection));
  if (flags.size != weights)
    invalid("expected {} flags for its weights, got {}", weights, flags.size);
  return std::vector<bool>(flags.text().begin(), flags.text().end());
}

}  // namespace

BuildNote read_note(const PlanReader& plan) {
  const Blob section = plan.read(only_section(plan, kNoteSection));
  const auto value = [&](std::string_view key) { return noted_value(section.text(), key); };
  BuildNote note;
  note.release = value("release");
  note.fingerprint = value("fingerprint");
  note.target = value("target");
  note.optimize = value("optimize") != "false";
  note.winograd = value("winograd") != "false";
  for (const auto& [precision, name] : kPrecisionNames) {
    if (name == value("precision")) note.precision = precision;
  }
  if (!plan.find(kProfilesSection).empty()) {
    note.profiles = profiles_from_text(plan.read(only_section(plan, kProfilesSection)).text());
  }
  return note;
}

Blob read_model(const PlanReader& plan) { return plan.read(only_section(plan, kModelSection)); }

PlanContents read_contents(const PlanReader& plan, bool wants_form, const PlanReader::Loop& loop) {
  using Keep = PlanReader::Keep;
  const std::size_t model = only_section(plan, kModelSection);
  const std::vector<std::size_t> weights = plan.find(kWeightSection);
  std::vector<std::size_t> packed;
  std::vector<bool> superseded(weights.size());
  if (wants_form) {
    packed = plan.find(kPackedSection);
    superseded = read_superseded(plan, weights.size());
  }

  std::vector<Keep> keep(plan.section_count(), Keep::No);
  keep[model] = Keep::Alone;
  for (const std::size_t section : packed) keep[section] = Keep::Together;
  std::vector<std::size_t> unread_sizes;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (superseded[i]) {
      unread_sizes.push_back(plan.size_of(weights[i]));
    } else {
      keep[weights[i]] = Keep::Alone;
    }
  }
  const std::vector<Blob> kept = plan.read_all(keep, loop);

  PlanContents contents{{kept[model]}, {.superseded = superseded}};
  for (const std::size_t section : packed) contents.form.packed.push_back(kept[section]);
  const std::vector<Blob> zeros = stand_ins(unread_sizes);
  auto next_zeros = zeros.begin();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    contents.split.weights.push_back(superseded[i] ? *next_zeros++ : kept[weights[i]]);
  }
  return contents;
}

std::vector<Section> sections_of(const BuildNote& note, PlanContents contents) {
  std::vector<Section> sections = {{kNoteSection, Blob::of(text_of(note))},
                                   {kModelSection, contents.split.model}};
  if (!note.profiles.empty()) {
    sections.push_back({kProfilesSection, Blob::of(profiles_to_text(note.profiles))});
  }
  for (const Blob& weight : contents.split.weights) sections.push_back({kWeightSection, weight});
  const std::vector<bool>& flags = contents.form.superseded;
  sections.push_back({kSupersededSection, Blob::of(std::string(flags.begin(), flags.end()))});
  for (const Blob& packed : contents.form.packed) sections.push_back({kPackedSection, packed});
  return sections;
}

}  // namespace ferrule::session
