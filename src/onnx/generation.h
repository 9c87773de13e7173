#pragma once

#include "onnx/composer.h"
#include "onnx/control_flow.h"

namespace ferrule::onnx {

/// As `make_control_node`, for BeamSearch, GreedySearch, Sampling and WhisperBeamSearch of
/// `com.microsoft`. Their bodies are built for the inputs that they declare, and a run checks
/// those.
ControlNode make_generation_node(const Draft& draft, std::size_t captures, const BuildBody& build,
                                 Graph& graph);

Values lower_bifurcation_detector(Composer& c);
Values lower_ngram_repeat_block(Composer& c);

/// DecoderMaskedMultiHeadAttention. It is in attention.cc.
Values lower_decoder_masked_attention(Composer& c);

}  // namespace ferrule::onnx
