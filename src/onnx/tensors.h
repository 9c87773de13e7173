#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/blob.h"
#include "base/cancellation.h"
#include "base/files.h"
#include "ferrule/options.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// Throws Unsupported unless a Tensor can hold elements of this type.
void expect_supported(DataType type);

/// Equal for tensors whose elements are the same bytes of the same file: the constants of a
/// function's calls, or tied weights in external data.
std::string storage_key(const TensorProto& proto);

/// The bytes that raw_data would hold for a tensor of numbers.
Blob to_stored(const Tensor& tensor);

/// Reads tensors' elements into memory of their own, from the model or from external data. It
/// allocates nothing until it has seen that the bytes are there.
class TensorReader {
 public:
  using Files = decltype(SessionOptions::data_files);

  /// External data is in `files`, whose bytes must outlive the reader, or else in `data_folder`. If
  /// that is empty, it is refused.
  TensorReader(Source& source, std::filesystem::path data_folder, const Files& files,
               Cancellation cancelled);

  /// For a SplitModel. Its tensors share the memory of `weights`, which must outlive the reader.
  TensorReader(Source& source, const std::vector<Blob>& weights, Cancellation cancelled)
      : source_(source), cancelled_(std::move(cancelled)), weights_(&weights) {}

  Source& source() const { return source_; }

  /// That of the load. The reader asks it before it reads a weight.
  const Cancellation& cancelled() const { return cancelled_; }

  /// Tensors with one storage key share their memory.
  Tensor read(const TensorProto& proto);

  /// The bytes that raw_data would hold, for a tensor of raw or external data or of float32.
  Blob read_as_stored(const TensorProto& proto);

 private:
  Tensor read_sparse(const TensorProto& proto);
  Tensor read_strings(const TensorProto& proto);
  Tensor read_list(const TensorProto& proto);
  Blob read_raw(Extent raw);
  Blob read_external(const TensorProto& proto);
  Blob find_weight(const TensorProto& proto) const;
  File& open(const std::filesystem::path& path);

  Source& source_;
  Cancellation cancelled_;
  std::map<std::string, Tensor> tensors_;
  std::filesystem::path data_folder_;
  std::map<std::filesystem::path, std::span<const std::byte>> files_;  // By normal form.
  const std::vector<Blob>* weights_ = nullptr;

  // Only the last file stays open: a model may have one for each of thousands of weights.
  std::filesystem::path open_path_;
  std::optional<File> open_file_;
};

}  // namespace ferrule::onnx
