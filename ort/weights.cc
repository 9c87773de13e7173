// Weights that are given through the options. The client keeps their memory until the load.
#include "ort/options.h"
#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {

void AddInitializer(OrtSessionOptions& options, Text name, const OrtValue& value) {
  if (!options.engine.weights.emplace(name, to_tensor(expect_tensor(value))).second) {
    invalid("the weight \"", name, "\" has been given already");
  }
}

void AddExternalInitializers(OrtSessionOptions& options, Names names, Values values, size_t count) {
  pointers_to("names", names, count);
  pointers_to("values", values, count);
  for (size_t i = 0; i < count; ++i) AddInitializer(options, names[i], *values[i]);
}

void AddExternalInitializersFromFilesInMemory(OrtSessionOptions& options,
                                              const PathChar* const* names, char* const* contents,
                                              const size_t* sizes, size_t count) {
  pointers_to("names", names, count);
  array_of("contents", contents, count);
  array_of("sizes", sizes, count);
  for (size_t i = 0; i < count; ++i) {
    const std::u8string utf8 = std::filesystem::path(names[i]).generic_u8string();
    const std::string name(utf8.begin(), utf8.end());
    const auto bytes = std::as_bytes(array_of("bytes", contents[i], sizes[i]));
    if (!options.engine.data_files.emplace(name, bytes).second) {
      invalid("the file \"", name, "\" has been given already");
    }
  }
}

}  // namespace ferrule::ort
