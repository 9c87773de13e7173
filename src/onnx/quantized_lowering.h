#pragma once

#include "onnx/composer.h"

// Quantised operators as float ones between DequantizeLinear and QuantizeLinear, or as a
// MatMulInteger and its scales. The passes fuse both forms.
namespace ferrule::onnx {

Values lower_dequantize_packed(Composer& c);
Values lower_dynamic_quantize_lstm(Composer& c);
Values lower_dynamic_quantize_mat_mul(Composer& c);
Values lower_gather_block_quantized(Composer& c);
Values lower_mat_mul_integer_to_float(Composer& c);
Values lower_mat_mul_n_bits(Composer& c);
Values lower_microsoft_dequantize(Composer& c);
Values lower_microsoft_quantize(Composer& c);
Values lower_q_attention(Composer& c);
Values lower_q_gemm(Composer& c);
Values lower_q_linear_add(Composer& c);
Values lower_q_linear_average_pool(Composer& c);
Values lower_q_linear_concat(Composer& c);
Values lower_q_linear_global_average_pool(Composer& c);
Values lower_q_linear_leaky_relu(Composer& c);
Values lower_q_linear_mul(Composer& c);
Values lower_q_linear_sigmoid(Composer& c);
Values lower_q_linear_softmax(Composer& c);
Values lower_q_linear_where(Composer& c);

}  // namespace ferrule::onnx
