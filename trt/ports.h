#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>

#include "ferrule/error.h"
#include "ferrule/model_info.h"
#include "ferrule/tensor.h"

// A model's inputs and outputs, as TensorRT's interface shows them.
namespace ferrule::trt {

inline constexpr std::size_t kMaxDims = 8;

/// The size of an axis that is dynamic, or not known yet.
inline constexpr std::int64_t kOpen = -1;

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  throw Error(code, message.str());
}

template <class... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  fail(ErrorCode::InvalidArgument, parts...);
}

struct Port {
  /// Throws Unsupported for a type or a rank that TensorRT's interface cannot express.
  static Port of(const TensorInfo& info, bool is_input);

  /// Such as `input "images"`.
  std::string describe() const;

  std::string name;
  std::int32_t type = 0;  ///< The number of its `nvinfer1::DataType` in TensorRT 10.
  bool is_input = false;
  std::optional<Shape> shape;  ///< None if even the rank is open.
};

bool is_fixed(const std::optional<Shape>& shape);

/// Whether `shape` has all the sizes that `pattern` fixes.
bool matches(const Shape& shape, const std::optional<Shape>& pattern);

/// Such as "[-1, 3, 640, 640]".
std::string to_string(const std::optional<Shape>& shape);

/// What a caller's buffer holds for a tensor of this type. TensorRT has no float64, and before
/// release 10 no int64.
DataType buffer_type(DataType type, bool has_int64);

/// Between a type and its `buffer_type`, either way. Throws if an integer does not fit.
Tensor converted(const Tensor& tensor, DataType type);

}  // namespace ferrule::trt
