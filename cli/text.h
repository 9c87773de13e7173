#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/tensor.h"

namespace ferrule::cli {

std::string format_text(fmt::string_view text, fmt::format_args arguments);

/// `fmt::format`, compiled once for the whole program. Named `format`, it would compete with std's.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> text, const Args&... arguments) {
  return format_text(text, fmt::make_format_args(arguments...));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> text, const Args&... arguments) {
  throw Error(ErrorCode::Failed, format_text(text, fmt::make_format_args(arguments...)));
}

/// Of ASCII's letters.
std::string lower_case(std::string_view text);

/// Shows control characters, and bytes that are not UTF-8, as escapes. So a model's text cannot
/// command the terminal, forge a line or turn one round.
std::string printable(std::string_view text);

/// The same for JSON in UTF-8, which keeps its meaning.
std::string printable_json(std::string_view json);

/// Writes a line to standard output. This, `report` and `print_table` make their text printable.
void print(std::string_view line = "");

/// Writes text that has no control characters but line ends, such as JSON, and ends its line.
void print_lines(std::string_view text);

/// Writes "ferrule: kind: message" to standard error.
void report(std::string_view kind, std::string_view message);

using Table = std::vector<std::vector<std::string>>;

/// Prints rows in columns. `alignment` has a '<' or a '>' for each column.
void print_table(Table rows, std::string_view alignment);

/// Such as "float32 [1, 3, 640, 640]".
std::string type_and_shape(const Tensor& tensor);

}  // namespace ferrule::cli
