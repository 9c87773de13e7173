#pragma once

#include <optional>

#include "onnx/composer.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

// The domain com.microsoft.nchwc, which ONNX Runtime writes into the models that it optimises.
//
// A blocked tensor has the shape [N, C, H, W], but its elements lie as in [N, C / B, H, W, B].
// Filters are reordered likewise. The block size B is 16 if the machine that saved the model had
// AVX-512, and otherwise 8. No field of the file says which.
namespace ferrule::onnx {

/// The attribute in which `mark_block_size` notes B. A node without it takes this machine's.
inline constexpr const char* kBlockSize = "block_size";

/// B for this machine. None off x86.
std::optional<int64_t> native_block_size();

/// Gives every node of the domain that attribute, if the model's shapes or weights show it.
void mark_block_size(GraphProto& graph, TensorReader& reader);

Values lower_nchwc_average_pool(Composer& c);
Values lower_nchwc_conv(Composer& c);
Values lower_nchwc_global_average_pool(Composer& c);
Values lower_nchwc_global_max_pool(Composer& c);
Values lower_nchwc_max_pool(Composer& c);
Values lower_nchwc_reorder_input(Composer& c);
Values lower_nchwc_reorder_output(Composer& c);
Values lower_nchwc_upsample(Composer& c);

}  // namespace ferrule::onnx
