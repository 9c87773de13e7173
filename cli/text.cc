#define FMT_HEADER_ONLY
#include "text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>
#endif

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

void print(std::string_view line) { write_text(stdout, printable(line) + '\n'); }

void print_lines(std::string_view text) { write_text(stdout, std::string(text) + '\n'); }

void report(std::string_view kind, std::string_view message) {
  write_text(stderr, formatted("ferrule: {}: {}\n", kind, printable(message, "\n")));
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
