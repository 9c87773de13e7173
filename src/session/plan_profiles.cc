#include "session/plan_profiles.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <locale>
#include <sstream>

#include "base/errors.h"
#include "base/limits.h"

namespace ferrule::session {
namespace {

struct ProfileBound {
  std::string_view word;
  InputShapes ShapeProfile::* shapes;
};

constexpr auto kProfileBounds = std::to_array<ProfileBound>(
    {{"min", &ShapeProfile::min}, {"opt", &ShapeProfile::opt}, {"max", &ShapeProfile::max}});

}  // namespace

std::string profiles_to_text(const std::vector<ShapeProfile>& profiles) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (const ShapeProfile& profile : profiles) {
    text << "profile\n";
    for (const ProfileBound& bound : kProfileBounds) {
      for (const auto& [name, shape] : profile.*bound.shapes) {
        text << bound.word << ' ' << std::quoted(name) << ' ' << shape.size();
        for (const int64_t size : shape) text << ' ' << size;
        text << '\n';
      }
    }
  }
  return text.str();
}

std::vector<ShapeProfile> profiles_from_text(std::string_view text) {
  std::istringstream words{std::string(text)};
  words.imbue(std::locale::classic());
  const auto expect = [&](bool holds) {
    if (!holds || !words) invalid("its section \"profiles\" is malformed");
  };
  std::vector<ShapeProfile> profiles;
  for (std::string word; words >> word;) {
    if (word == "profile") {
      profiles.emplace_back();
      continue;
    }
    const auto bound = std::ranges::find(kProfileBounds, word, &ProfileBound::word);
    std::string name;
    std::size_t rank = 0;
    words >> std::quoted(name) >> rank;
    expect(bound != kProfileBounds.end() && !profiles.empty() && rank <= kMaxRank);
    Shape& shape = (profiles.back().*bound->shapes)[name] = Shape(rank);
    for (int64_t& size : shape) expect(words >> size && size >= 0);
  }
  return profiles;
}

}  // namespace ferrule::session
