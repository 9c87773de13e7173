#pragma once

#include <string>
#include <string_view>
#include <vector>

/// JSON, YAML and Python's literals, as one kind of tree. The parsers take UTF-8. They throw
/// InvalidArgument for bad text, for nesting deeper than 64, and for more than about a million
/// values, where a YAML alias counts as all that it repeats.
namespace ferrule::vision {

struct Document {
  enum class Kind { Scalar, List, Map };

  /// The value of a map's last `key`, as in Python. Null if there is none, or this is no map.
  const Document* find(std::string_view key) const;

  Kind kind = Kind::Scalar;
  std::string text = {};  ///< A scalar as it was typed, but for quotes and escapes: "007", "no".
  std::vector<Document> items = {};  ///< Of a map, each key and then its value. Keys may repeat.
};

Document parse_yaml(std::string_view text);

/// JSON, or what Python's `repr` writes for lists, dictionaries, strings and numbers.
Document parse_literal(std::string_view text);

}  // namespace ferrule::vision
