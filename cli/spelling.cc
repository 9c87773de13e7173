#include "spelling.h"
#include "text.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace ferrule::cli {
namespace {

/// How many letters must be added, dropped, changed, or swapped with their neighbour.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& least = edits[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                        edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        least = std::min(least, edits[i - 2][j - 2] + 1);
      }
    }
  }
  return edits[a.size()][b.size()];
}

std::string bare_word(std::string_view word) {
  return lower_case(word.substr(std::min(word.find_first_not_of('-'), word.size())));
}

}  // namespace

std::optional<std::size_t> parse_size(const std::string& text) {
  char* end = nullptr;
  double bytes = std::strtod(text.c_str(), &end);
  if (end == text.c_str()) return std::nullopt;
  std::string unit = lower_case(end);
  const std::size_t power =
      unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string::npos) {
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1).starts_with('i') ? 2 : 1);
  }
  const bool fits = (unit.empty() || unit == "b") && bytes >= 0 && bytes <= 1e18;
  // Rounded up, since 0 means no limit.
  return fits ? std::optional(static_cast<std::size_t>(std::ceil(bytes))) : std::nullopt;
}

std::string nearest_word(std::string_view word, const std::vector<std::string>& known) {
  const std::string typed = bare_word(word);
  const std::size_t most = std::max<std::size_t>(typed.size() / 3, 1);
  std::string nearest;
  std::size_t least = most + 2;
  for (const std::string& each : known) {
    const std::string name = bare_word(each);
    std::size_t distance = edit_distance(typed, name);
    if (distance > most) {
      if (typed.size() < 3 || (!name.starts_with(typed) && !typed.starts_with(name))) continue;
      distance = most + 1;
    }
    if (distance < least) {
      least = distance;
      nearest = each;
    }
  }
  return nearest;
}

}  // namespace ferrule::cli
