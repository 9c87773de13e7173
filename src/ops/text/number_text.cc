#include "ops/text/number_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <string>

#include "base/errors.h"
#include "ops/text/text_builder.h"

#ifdef __APPLE__
#include <fast_float/fast_float.h>
#endif

namespace ferrule::ops {
namespace {

#ifdef __APPLE__  // Its own `from_chars` reads no floats before macOS 26.
namespace float_parser = fast_float;
#else
namespace float_parser = std;
#endif

std::string spell_float(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  return format("{:.8g}", value);
}

/// Without the spaces around it and a plus sign, which `from_chars` does not take.
std::string_view bare_number(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <class T>
std::optional<T> read_integer(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// Of a number that is out of a float's range: whether it is too large, and not too small.
bool is_too_large(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_of("eE"));
  const auto point = static_cast<int64_t>(std::min(digits.find('.'), digits.size()));
  const auto first = static_cast<int64_t>(digits.find_first_of("123456789"));
  if (digits.size() == text.size()) return first < point;
  const std::string_view exponent = bare_number(text.substr(digits.size() + 1));
  const std::optional<int64_t> power = read_integer<int64_t>(exponent);
  return power ? *power > first - point : !exponent.starts_with('-');
}

template <class T>
double read_float(std::string_view text) {
  T value = 0;
  const auto [end, error] = float_parser::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) {
    invalid("expected the text of a number, got \"{}\"", text.substr(0, 80));
  }
  if (error == std::errc()) return value;
  const double size = is_too_large(text) ? std::numeric_limits<double>::infinity() : 0;
  return text.starts_with('-') ? -size : size;
}

}  // namespace

Tensor numbers_to_text(const Tensor& numbers) {
  TextBuilder texts;
  with_wide_type(numbers.type(), [&]<class T>(T) {
    for (const T value : widen<T>(numbers)) {
      if constexpr (std::is_integral_v<T>) {
        std::array<char, 20> digits;
        const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
        texts.text().append(digits.data(), end - digits.data());
      } else {
        texts.text() += spell_float(value);
      }
      texts.end_string();
    }
  });
  return std::move(texts).finish(numbers.shape());
}

void text_to_numbers(const Tensor& text, Tensor& numbers, Narrowing narrowing) {
  const DataType type = numbers.type();
  const bool is_whole = is_integer(type) || is_small_integer(type);
  int64_t at = 0;
  const auto put = [&]<class T>(T value) { store<T>({&value, 1}, numbers, at++, 1, narrowing); };
  for (const std::string_view element : text.data<std::string_view>()) {
    const std::string_view number = bare_number(element);
    // An integer does not go through a double, nor a float32 either, which would round it twice.
    if (const auto natural = is_whole ? read_integer<std::uint64_t>(number) : std::nullopt) {
      put(*natural);
    } else if (const auto negative = is_whole ? read_integer<int64_t>(number) : std::nullopt) {
      put(*negative);
    } else {
      put(type == DataType::Float32 ? read_float<float>(number) : read_float<double>(number));
    }
  }
}

}  // namespace ferrule::ops
