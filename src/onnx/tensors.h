#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "base/files.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// Throws Unsupported unless a Tensor can hold elements of this type.
void expect_supported(DataType type);

/// Reads tensors' elements into memory of their own, from the model or from external data. It
/// allocates nothing until it has seen that the bytes are there.
class TensorReader {
 public:
  /// With an empty `data_folder`, external data is refused.
  TensorReader(Source& source, std::filesystem::path data_folder)
      : source_(source), data_folder_(std::move(data_folder)) {}

  Tensor read(const TensorProto& proto);

 private:
  Tensor read_raw(const TensorProto& proto, Extent raw);
  Tensor read_strings(const TensorProto& proto);
  Tensor read_list(const TensorProto& proto);
  Tensor read_external(const TensorProto& proto);
  File& open(const std::filesystem::path& path);

  Source& source_;
  std::filesystem::path data_folder_;

  // Only the last file stays open: a model may have one for each of thousands of weights.
  std::filesystem::path open_path_;
  std::optional<File> open_file_;
};

}  // namespace ferrule::onnx
