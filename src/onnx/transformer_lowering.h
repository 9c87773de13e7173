#pragma once

#include "onnx/lowering.h"

// The layers of recent language models.
namespace ferrule::onnx {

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
