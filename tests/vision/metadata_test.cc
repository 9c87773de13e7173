#include "vision/metadata.h"

#include <gmock/gmock.h>

namespace ferrule::vision {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

TEST(Metadata, ReadsClassNames) {
  EXPECT_THAT(parse_class_names(R"({0: 'a, b', 2: "it's", 3: 'c\'s\\'})"),
              ElementsAre(Pair(0, "a, b"), Pair(2, "it's"), Pair(3, "c's\\")));
  EXPECT_THAT(parse_class_names("['a', 'b']"), ElementsAre(Pair(0, "a"), Pair(1, "b")));
  EXPECT_THAT(parse_class_names(R"({"7": "caf\u00e9 \ud83d\ude00", "8": "\xe9\ud83d"})"),
              ElementsAre(Pair(7, "caf\xC3\xA9 \xF0\x9F\x98\x80"), Pair(8, "?")));
}

TEST(Metadata, FindsNoNamesInAnyCutOfALiteral) {
  const std::string_view whole = R"({0: 'a\'\u00e9', "1": "b"})";
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(parse_class_names(whole.substr(0, length)), IsEmpty()) << length;
  }
}

TEST(Metadata, FindsOnlyAnObjectsOwnMembersInAnyCutOfIt) {
  const std::string_view whole = R"({"a": {"key": 1, "b": ["}\"", {}]}, "c": 2.5, "key": 7})";
  EXPECT_EQ(json_member(whole, "key"), "7}");
  EXPECT_EQ(json_member(whole, "b"), "");
  for (std::size_t length = 0; length + 2 <= whole.size(); ++length) {
    EXPECT_EQ(json_member(whole.substr(0, length), "key"), "") << length;
  }
}

TEST(Metadata, ReadsHeightThenWidth) {
  EXPECT_EQ(parse_size("[480, 640]"), (Size{.width = 640, .height = 480}));
  EXPECT_FALSE(parse_size("[480]"));
  EXPECT_FALSE(parse_size("[99999999999, 1]"));
}

}  // namespace
}  // namespace ferrule::vision
