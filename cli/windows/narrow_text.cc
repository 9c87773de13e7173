// The manifest makes the program's narrow text UTF-8, but msvcrt has no such locale, so GCC 12's
// `filesystem::path` would read it as Latin-1. The linker sends its calls of mbrtowc here.
#include <windows.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <cwchar>

/// A character that takes two units comes in two calls, the second for its last byte.
extern "C" std::size_t __wrap_mbrtowc(wchar_t* out, const char* text, std::size_t size,
                                      std::mbstate_t* state) {
  constexpr auto kInvalid = static_cast<std::size_t>(-1);
  constexpr auto kIncomplete = static_cast<std::size_t>(-2);
  if (text == nullptr) return 0;
  if (size == 0) return kIncomplete;

  wchar_t units[2] = {};
  int length = 1;
  if (state != nullptr) std::memcpy(units, state, sizeof(wchar_t));
  if (units[0] == 0) {
    length = std::max(std::countl_one(static_cast<unsigned char>(*text)), 1);
    if (size < static_cast<std::size_t>(length)) return kIncomplete;
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, length, units, 2) == 0) {
      errno = EILSEQ;
      return kInvalid;
    }
  }
  if (state != nullptr) std::memcpy(state, &units[1], sizeof(wchar_t));
  if (out != nullptr) *out = units[0];
  return units[0] == 0 ? 0 : length - (units[1] != 0 ? 1 : 0);
}
