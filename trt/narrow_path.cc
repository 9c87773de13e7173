#include "trt/narrow_path.h"

#if defined(_WIN32)
#include <windows.h>
#endif

namespace ferrule::trt {

std::filesystem::path narrow_path(const char* text) {
#if defined(_WIN32)
  std::wstring wide(MultiByteToWideChar(CP_ACP, 0, text, -1, nullptr, 0), L'\0');
  MultiByteToWideChar(CP_ACP, 0, text, -1, wide.data(), static_cast<int>(wide.size()));
  return wide.c_str();
#else
  return text;
#endif
}

}  // namespace ferrule::trt
