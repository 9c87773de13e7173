#pragma once

#include <initializer_list>
#include <string_view>

#include "onnx/composer.h"

// The layers of recent language models, and what their lowerings share.
namespace ferrule::onnx {

/// Throws Unsupported if the node sets one of these integer attributes.
void refuse_flags(Composer& c, std::initializer_list<std::string_view> names);

/// The int64 numbers from 0 up to a size.
Value* count_to(Composer& c, Value* size);

/// One size over another, as a constant if both are.
Value* quotient(Composer& c, Value* a, Value* b);

/// `x` without its last axis, and with axes of these sizes in its place.
Value* split_last_axis(Composer& c, Value* x, Values sizes);

Values lower_branchwise_rms_normalization(Composer& c);
Values lower_causal_conv(Composer& c);
Values lower_engram_gate(Composer& c);
Values lower_expert_group_router(Composer& c);
Values lower_experts(Composer& c);
Values lower_gated_delta_net(Composer& c);
Values lower_hyper_connection_post_mix(Composer& c);
Values lower_hyper_connection_pre_mix(Composer& c);
Values lower_linear_attention_gate(Composer& c);
Values lower_microsoft_causal_conv(Composer& c);
Values lower_microsoft_linear_attention(Composer& c);
Values lower_multimodal_rotary_embedding(Composer& c);
Values lower_ngram_hashes(Composer& c);
Values lower_ragged_causal_conv(Composer& c);
Values lower_ragged_ngram_hashes(Composer& c);
Values lower_sparse_attention(Composer& c);

}  // namespace ferrule::onnx
