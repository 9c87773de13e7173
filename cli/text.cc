#define FMT_HEADER_ONLY
#include "text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace ferrule::cli {
namespace {

std::string printable(std::string_view text, std::string_view allowed = "") {
  std::string shown;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if ((code < ' ' || code == 0x7F) && allowed.find(c) == std::string_view::npos) {
      shown += formatted("\\x{:02x}", code);
    } else {
      shown += c;
    }
  }
  return shown;
}

}  // namespace

std::string format_text(fmt::string_view text, fmt::format_args arguments) {
  return fmt::vformat(text, arguments);
}

void print(std::string_view line) { std::puts(printable(line).c_str()); }

void report(std::string_view kind, std::string_view message) {
  std::fputs(formatted("ferrule: {}: {}\n", kind, printable(message, "\n")).c_str(), stderr);
}

void print_table(const Table& rows, std::string_view alignment) {
  constexpr std::size_t kWidest = 200;  // A longer cell pushes its own row alone.
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], kWidest);
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += alignment[i] == '<' ? formatted("{:<{}}  ", row[i], widths[i])
                                  : formatted("{:>{}}  ", row[i], widths[i]);
    }
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string type_and_shape(const Tensor& tensor) {
  if (is_container(tensor.type())) return describe(tensor.type());
  return fmt::format("{} [{}]", type_name(tensor.type()), fmt::join(tensor.shape(), ", "));
}

}  // namespace ferrule::cli
