// A program linked to onnxruntime.dll. It says whose that is, repeats its arguments as they were
// typed, and exits with 42.
#include <windows.h>

#include <cstdio>
#include <cstring>

extern "C" const void* OrtGetApiBase();

int main() {
  const char* arguments = std::strchr(GetCommandLineA(), ' ');
  std::printf("%s%s\n", OrtGetApiBase() != nullptr ? "ferrule" : "decoy",
              arguments != nullptr ? arguments : "");
  return 42;
}
