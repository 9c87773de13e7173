#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "graph/op.h"
#include "ops/attributes.h"

// What factories, type rules and shape rules share. The checks throw InvalidArgument, pass an
// omitted input, and pass sizes that are still open. `what` names the input for the error.
namespace ferrule::ops {

/// An integer attribute that is on unless it is zero.
bool flag(const Attributes& attributes, std::string_view name, bool fallback = false);

/// An integer attribute from `low` to INT32_MAX. Without a fallback it is required.
int64_t bounded(const Attributes& attributes, std::string_view name, int64_t low,
                std::optional<int64_t> fallback = {});

/// The same for each element of a list, which is empty by default.
Shape bounded_list(const Attributes& attributes, std::string_view name, int64_t low);

/// What a string attribute stands for. The first option is the default.
template <class T>
T choice(const Attributes& attributes, std::string_view name,
         std::initializer_list<std::pair<std::string_view, T>> options) {
  const std::optional<std::string> given = attributes.find<std::string>(name);
  std::string known;
  for (const auto& [text, value] : options) {
    if (!given || *given == text) return value;
    known.append(known.empty() || text.empty() ? "" : ", ").append(text);
  }
  invalid("attribute \"{}\": expected one of {}, got \"{}\"", name, known, given.value_or(""));
}

/// The type that an attribute names by its number in ONNX. Throws Unsupported unless a tensor can
/// hold it.
DataType to_data_type(int64_t number);

enum class Types : std::uint8_t {
  Any,  ///< Strings, complex numbers and the small types too.
  Bool,
  Float,    ///< Of 16 bits or more.
  Integer,  ///< Of 8 bits or more.
  Number,   ///< Float or Integer.
  Index,    ///< int32 or int64.
  NumberOrBool,
  FloatOrFloat8,
};

/// Returns `type`.
DataType expect_type(DataType type, Types allowed, std::string_view what);

/// The one type that all of `inputs` have.
DataType common_type(InputTypes inputs, Types allowed);

void expect_rank(const Fact* fact, std::size_t rank, std::string_view what);
void expect_min_rank(const Fact* fact, std::size_t rank, std::string_view what);
void expect_shape(const Fact* fact, const Dims& shape, std::string_view what);

/// One element, at any rank.
void expect_scalar(const Fact* fact, std::string_view what);

/// That it broadcasts to `shape` without making it larger.
void expect_broadcasts_to(const Fact* fact, const Dims& shape, std::string_view what);

/// Of two sizes that must be equal, the one that says more.
inline Dim merge(const Dim& a, const Dim& b) { return b.is_constant() ? b : a; }

inline Dims unknown_dims(std::size_t rank) { return Dims(rank, Dim::unknown()); }

/// The elements of a list of integers, with unknowns for those that are open. None if even its
/// length is open. Throws if it is longer than `limit`.
std::optional<Dims> list_elements(const Fact& list, int64_t limit, std::string_view what);

/// The same for a list that holds a size for each axis, which must not be negative.
std::optional<Dims> listed_shape(const Fact& list, std::string_view what);

/// ONNX axes as indices, in the order given. Throws if one is out of range or comes twice.
std::vector<std::size_t> resolve_axes(std::span<const int64_t> axes, std::size_t rank);

/// The same for an optional input, where none means every axis. None if they are open.
std::optional<std::vector<std::size_t>> listed_axes(const Fact* list, std::size_t rank);

}  // namespace ferrule::ops
