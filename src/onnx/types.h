#pragma once

#include "ferrule/model_info.h"
#include "onnx/wire.h"

namespace ferrule::onnx {

/// An element type by its number. One that ONNX does not have becomes one that no tensor holds.
DataType element_type(std::int64_t number);

/// The type and the shape in a TypeProto. The type is Undefined if ferrule has none for it.
TensorInfo parse_type(Message type);

TensorInfo parse_value_info(Message value_info);

/// What each axis of a tensor stands for, such as "DATA_BATCH". Most are empty.
std::vector<std::string> parse_denotations(Message value_info);

}  // namespace ferrule::onnx
