#define FMT_HEADER_ONLY
#include "text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <optional>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>
#endif

namespace ferrule::cli {
namespace {

/// Consumes the UTF-8 of one character. If the text starts with none, it consumes one byte.
std::optional<char32_t> take_character(std::string_view& text) {
  constexpr std::size_t kLongest = 4;
  auto next = text.begin();
  const bool is_valid = utf8::find_invalid(text.substr(0, kLongest)) != 0;
  const char32_t code = is_valid ? utf8::unchecked::next(next) : *next++;
  text = {next, text.end()};
  return is_valid ? std::optional(code) : std::nullopt;
}

/// C0, DEL and C1, the separators of lines, and what changes the direction of writing.
bool is_control(char32_t code) {
  const auto is_in = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code < ' ' || is_in(0x7F, 0x9F) || code == 0x61C || is_in(0x200E, 0x200F) ||
         is_in(0x2028, 0x202E) || is_in(0x2066, 0x206F);
}

/// In JSON, those below the space lie between its values, since its strings have them escaped.
std::string escaped(std::string_view text, bool is_json) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string shown;
  while (!text.empty()) {
    const std::string_view before = text;
    const std::optional<char32_t> code = take_character(text);
    if (code && (!is_control(*code) || (is_json && *code < ' '))) {
      shown += before.substr(0, before.size() - text.size());
    } else if (code && (is_json || *code >= 0x80)) {
      shown += formatted("\\u{:04x}", static_cast<unsigned>(*code));
    } else {
      shown += formatted("\\x{:02x}", static_cast<unsigned char>(before[0]));
    }
  }
  return shown;
}

/// Files and pipes get UTF-8. Windows's console would read that in its own code page.
void write_text(std::FILE* stream, const std::string& text) {
#if defined(_WIN32)
  const auto console = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  if (DWORD mode = 0; GetConsoleMode(console, &mode) != 0) {
    std::wstring wide(text.size(), L'\0');
    const auto size = static_cast<int>(text.size());
    const int length = MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size);
    std::fflush(stream);
    if (WriteConsoleW(console, wide.data(), length, nullptr, nullptr) != 0) return;
  }
#endif
  std::fputs(text.c_str(), stream);
}

}  // namespace

std::string format_text(fmt::string_view text, fmt::format_args arguments) {
  return fmt::vformat(text, arguments);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& each : lower) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return lower;
}

std::string printable(std::string_view text) { return escaped(text, false); }

std::string printable_json(std::string_view json) { return escaped(json, true); }

void print(std::string_view line) { write_text(stdout, printable(line) + '\n'); }

void print_lines(std::string_view text) { write_text(stdout, std::string(text) + '\n'); }

void report(std::string_view kind, std::string_view message) {
  write_text(stderr, formatted("ferrule: {}: {}\n", kind, printable(message)));
}

void print_table(Table rows, std::string_view alignment) {
  constexpr std::size_t kWidest = 200;  // A longer cell pushes its own row alone.
  std::vector<std::size_t> widths(alignment.size());
  for (auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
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
