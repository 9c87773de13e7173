#include "onnx/foreign_files.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace ferrule::onnx {
namespace {

constexpr std::size_t kHeadSize = 512;

struct Signature {
  std::size_t offset;
  const char* magic;
  const char* what;
  const char* advice;
};

constexpr const char* kExport = "export the network with torch.onnx.export";
constexpr const char* kUseOriginal = "load the ONNX model that it was made from";
constexpr const char* kConvert = "convert it to ONNX";

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "PK\x03\x04", "a PyTorch checkpoint or another zip archive",
     "export the network with torch.onnx.export, or unpack the archive"},
    {0, "\x80\x02", "a PyTorch checkpoint or another pickle", kExport},
    {0, "\x80\x03", "a PyTorch checkpoint or another pickle", kExport},
    {0, "\x80\x04", "a PyTorch checkpoint or another pickle", kExport},
    {0, "\x80\x05", "a PyTorch checkpoint or another pickle", kExport},
    {0, "ftrt", "a TensorRT engine", kUseOriginal},
    {0, "ptrt", "a TensorRT engine", kUseOriginal},
    {4, "{\"", "a TensorRT engine with a JSON header", kUseOriginal},
    {4, "TFL3", "a TensorFlow Lite model", kConvert},
    {0, "\x89HDF", "a Keras model or another HDF5 file", kConvert},
    {0, "GGUF", "a GGUF model", "get an ONNX export of the network"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it"},
    {8, "{\"", "a safetensors file, which holds only weights", kExport},
    {0, "{", "JSON, such as a configuration or a server's error", "check the path or the download"},
});

bool is_markup(std::string_view head) {
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
  std::string lower(head);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower.starts_with("<!doctype") || lower.starts_with("<html") || lower.starts_with("<?xml");
}

}  // namespace

void refuse_placeholder(Source& source) {
  const std::string_view head = source.peek(0, kHeadSize);
  if (head.starts_with("version https://git-lfs")) {
    invalid("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  if (is_markup(head)) {
    invalid("it is an HTML or XML page; download the raw file, not the page about it");
  }
}

void refuse_foreign_file(Source& source) {
  if (source.size() == 0) invalid("it is empty; download or export the model again");
  refuse_placeholder(source);
  const std::string_view head = source.peek(0, kHeadSize);
  for (const auto& [offset, magic, what, advice] : kSignatures) {
    if (head.size() > offset && head.substr(offset).starts_with(magic)) {
      invalid("it is {}, not an ONNX model; {}", what, advice);
    }
  }
}

}  // namespace ferrule::onnx
