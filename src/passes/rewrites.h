#pragma once

#include <functional>

#include "graph/graph.h"
#include "passes/budget.h"
#include "passes/optimize.h"

// A rewrite looks at one node and at those around it, and returns whether it has taken the node,
// which is then offered to no other.
// It is offered the nodes in order, so what lies ahead of a node has already been rewritten.
// One that computes constants or copies weights does so only while its budget lasts.
namespace ferrule::passes {

using Rewrite = std::function<bool(Graph&, Node&)>;

/// Infers the node again, and computes it if its inputs are constants.
bool fold_constants(Graph& graph, Node& node, Budget& budget);

/// Replaces a node by an earlier one that computes the same. For one sweep.
Rewrite merge_duplicates();

/// Removes a node that returns its input.
bool remove_identity(Graph& graph, Node& node);

/// Gives an operator with several spellings the one that other rewrites look for.
bool respell(Graph& graph, Node& node);

/// Turns a chain of Transposes or Reshapes into one.
bool merge_views(Graph& graph, Node& node);

/// Lets a Concat read the input of a Split in place of all its parts.
bool undo_split(Graph& graph, Node& node);

/// Lets a Concat that begins with all the parts of an earlier one read that instead, so that both
/// are written in one place. For one sweep.
Rewrite nest_concats();

/// Turns the arithmetic that spells out an activation, or a Clip with constant bounds, into one.
bool fuse_activation(Graph& graph, Node& node);

/// Turns the arithmetic that spells it out into LayerNormalization.
bool fuse_layer_norm(Graph& graph, Node& node);

/// Turns the arithmetic that spells one out into Softmax or LogSoftmax.
bool fuse_softmax(Graph& graph, Node& node);

/// Turns a Conv with constant weights, and a Pad ahead of it, into FusedConv.
bool fuse_conv(Graph& graph, Node& node);

/// Turns a MatMul or a Gemm with constant weights into Linear.
bool fuse_linear(Graph& graph, Node& node, Budget& budget);

/// Turns two products with a Softmax between them into Attention.
bool fuse_attention(Graph& graph, Node& node);

/// Turns the weighted sum of a GridSample for each level into DeformableAttention, with the Softmax
/// of the weights and the arithmetic of the grid. Only the batch may be dynamic.
bool fuse_deformable_attention(Graph& graph, Node& node);

/// Spells out the zeros of queries that see no key, so that a GPU's attention tiles can do the
/// rest.
bool zero_blind_queries(Graph& graph, Node& node);

/// Moves a Reshape that keeps a Linear's rows ahead of it, out of the way of its epilogue.
bool hoist_reshape(Graph& graph, Node& node);

/// Moves a Slice, or a Gather of one position, ahead of the Linears whose other rows it would drop.
bool hoist_selection(Graph& graph, Node& node);

/// Folds a scale and a shift per channel into a FusedConv, a ConvTranspose or a Linear. A
/// BatchNormalization that follows none becomes a Mul and an Add.
bool fold_affine(Graph& graph, Node& node, Budget& budget);

/// Makes an activation or an Add part of the epilogue of a FusedConv or Linear.
bool extend_epilogue(Graph& graph, Node& node);

/// Lets a 1×1 FusedConv multiply what a nearest-neighbour Resize enlarges while it is still small.
bool delay_upsampling(Graph& graph, Node& node, Budget& budget, Target target);

/// Moves an activation ahead of Concats and views, if it then joins the epilogue of every product
/// that it follows.
bool hoist_activation(Graph& graph, Node& node);

/// Moves an element-wise operator ahead of a Concat whose parts all come from such operators.
bool distribute_over_concat(Graph& graph, Node& node);

/// Moves a Reshape that only joins a Linear's rows behind it. The Linear takes rows however they
/// lie, where the Reshape may have to copy them.
bool sink_reshape(Graph& graph, Node& node);

/// Makes an Add the residual of a Linear whose rows a Transpose has put in another order.
bool add_across_transpose(Graph& graph, Node& node);

/// Lets a MaxPool do the padding of the Pad ahead of it, if that can never win.
bool pad_in_pool(Graph& graph, Node& node);

/// Turns MaxPools in a row, whose results a Concat joins, into MaxPoolSeries.
bool fuse_max_pools(Graph& graph, Node& node);

/// Turns a Softmax, and a product of it with one column, into SoftmaxAverage.
bool fuse_softmax_average(Graph& graph, Node& node);

/// Turns a depthwise FusedConv of large pictures, and the 1×1 ones around it, into a ConvBlock.
bool fuse_conv_block(Graph& graph, Node& node);

/// Takes a DequantizeLinear that gives a product its constant weights, so that it is not folded.
bool holds_quantized_weights(Graph& graph, Node& node);

/// Takes a Gemm with such weights, so that they are not mistaken for computed ones.
bool awaits_quantized_weights(Graph& graph, Node& node);

/// Takes a DequantizeLinear in blocks that only products read, so that it is not folded.
bool holds_blocks(Graph& graph, Node& node);

/// Turns those products into Linears with packed weights.
bool pack_blocks(Graph& graph, Node& node);

/// Gives a Linear floats in place of packed weights that no kernel would take.
bool unpack_weights(Graph& graph, Node& node);

/// Folds the unpacking or the DequantizeLinear of constants that no product has taken.
bool dequantize_weights(Graph& graph, Node& node, Budget& budget);

/// Turns a product of bytes into one of floats between DequantizeLinear and QuantizeLinear.
bool expand_quantized(Graph& graph, Node& node);

/// The same for a MaxPool or a nearest-neighbour Resize, for devices without kernels on bytes.
bool select_in_floats(Graph& graph, Node& node);

/// Moves a DequantizeLinear behind an operator that only moves or selects elements.
bool delay_dequantization(Graph& graph, Node& node);

/// Turns the mean of each channel of dequantised pictures into QuantizedAverage.
bool average_bytes(Graph& graph, Node& node);

/// Turns a QuantizeLinear of a Concat into a Concat of quantised parts.
bool quantize_parts(Graph& graph, Node& node);

/// Turns element-wise operators that lead from one tensor of bytes to another into a LookUp, or
/// into nothing.
bool tabulate(Graph& graph, Node& node);

/// Turns a QuantizeLinear and a DequantizeLinear, with any LookUp between, into a QuantizedLookUp.
bool tabulate_floats(Graph& graph, Node& node);

/// Removes a QuantizedLookUp that would change none of the values that an earlier one can give.
bool drop_requantization(Graph& graph, Node& node);

/// Turns NonZero and NonMaxSuppression into operators of which only a count decides a shape.
bool count_results(Graph& graph, Node& node);

/// Merges a LookUp with the one ahead of it, or moves it ahead of a Resize that repeats elements.
bool hoist_table(Graph& graph, Node& node);

/// Lets one DynamicQuantizeLinear serve for all that read the same value.
bool share_dynamic_quantization(Graph& graph, Node& node);

/// Turns a product of bytes, or of dequantised bytes, with constant weights into QuantizedProduct.
/// For a GPU, only a product of bytes whose sums floats might round. The others become floats.
bool fuse_quantized_product(Graph& graph, Node& node, Target target);

/// Makes a Cast, a scale, a bias, an activation, an Add or a QuantizeLinear part of the
/// QuantizedProduct ahead of it.
bool extend_quantized_product(Graph& graph, Node& node);

/// Makes a LookUp part of the QuantizedProduct ahead of it.
bool fuse_table(Graph& graph, Node& node);

/// Turns a product of two computed matrices of bytes, or of dequantised bytes, into
/// QuantizedMatMul, and lets that take a Cast and the scales that follow it.
bool fuse_quantized_matmul(Graph& graph, Node& node);

/// Turns an Add or a Mul of dequantised bytes, with the activation and the QuantizeLinear that
/// follow it, into QuantizedBinary.
bool fuse_quantized_binary(Graph& graph, Node& node);

/// Turns small Linears, or FusedConvs with one window, that read one value into one and a Split.
/// It takes the whole graph.
void merge_siblings(Graph& graph, Budget& budget, Target target);

}  // namespace ferrule::passes
