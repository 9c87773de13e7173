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
  EXPECT_THAT(parse_class_names(R"({"7": "caf\u00e9 \ud83d\ude00", "8": "a\/b"})"),
              ElementsAre(Pair(7, "caf\xC3\xA9 \xF0\x9F\x98\x80"), Pair(8, "a/b")));
  EXPECT_THAT(parse_class_names(R"({0:'\xa0\U000e0001\t', 1:'"\'#:', 2:'\d', 3: '',})"),
              ElementsAre(Pair(0, "\xC2\xA0\xF3\xA0\x80\x81\t"), Pair(1, "\"'#:"), Pair(2, "\\d"),
                          Pair(3, "")));
  for (const char* other : {"", "cat", "{'a': 'b'}", "[['a']]", "['\\ud83d']", "['\xFF']"}) {
    EXPECT_THAT(parse_class_names(other), IsEmpty()) << other;
  }
}

TEST(Metadata, FindsNoNamesInAnyCutOfALiteral) {
  const std::string_view whole = R"({0: 'a\'\u00e9', "1": "b"})";
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(parse_class_names(whole.substr(0, length)), IsEmpty()) << length;
  }
}

TEST(Document, FindsOnlyAnObjectsOwnMembers) {
  for (const std::string number : {"2.5", "Infinity"}) {  // Python writes that in JSON too.
    const Document document =
        parse_literal(R"({"key": 7, "a": {"key": 1, "b": ["}\"", {}]}, "c": )" + number + "}");
    EXPECT_EQ(document.find("key")->text, "7");
    EXPECT_EQ(document.find("c")->text, number);
    EXPECT_EQ(document.find("b"), nullptr);
  }
}

TEST(Document, IsReadOrRefusedInAnyCut) {
  const std::string_view whole = "a: &x [1, {b: 'c'}]\nnames:\n  - &y \"d\\x41\"\n  - *y\ne: *x\n";
  int refused = 0;
  for (std::size_t length = 0; length < whole.size(); ++length) {
    try {
      parse_yaml(whole.substr(0, length));
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::StartsWith("line "));
      ++refused;
    }
  }
  EXPECT_GT(refused, 10);
  const Document document = parse_yaml(whole);
  EXPECT_EQ(document.find("names")->items[1].text, "dA");
  EXPECT_EQ(document.find("e")->items[1].find("b")->text, "c");
}

TEST(Document, IsNestedAtMost64Deep) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  for (const auto parse : {parse_yaml, parse_literal}) {
    EXPECT_EQ(parse(nested(64)).items.size(), 1U);
    EXPECT_THROW(parse(nested(65)), Error);
    EXPECT_THROW(parse(nested(1'000'000)), Error);
  }
  EXPECT_THROW(parse_yaml("- &a " + nested(63) + "\n- [*a]"), Error);
}

TEST(Metadata, ReadsIntegers) {
  EXPECT_THAT(parse_integers("[17, 3]"), ElementsAre(17, 3));
  for (const char* other : {"", "17", "[17, 3", "[17, 3.5]", "{0: 17}", "[[17]]"}) {
    EXPECT_THAT(parse_integers(other), IsEmpty()) << other;
  }
  EXPECT_EQ(parse_integer(" 32\n"), 32);
  EXPECT_FALSE(parse_integer("32 px"));
}

TEST(Metadata, ReadsHeightThenWidth) {
  EXPECT_EQ(parse_size("[480, 640]"), (Size{.width = 640, .height = 480}));
  EXPECT_FALSE(parse_size("[480]"));
  EXPECT_FALSE(parse_size("[99999999999, 1]"));
}

}  // namespace
}  // namespace ferrule::vision
