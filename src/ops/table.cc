#include "ops/table.h"

#include <algorithm>
#include <array>

#include "ops/binary.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/grid_sample.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/ranking.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/sizes.h"
#include "ops/softmax.h"
#include "ops/unary.h"
#include "ops/views.h"

namespace ferrule::ops {
namespace {

/// The factory of an operator that has no attributes.
template <class T, auto... kArguments>
OpPtr plain(const Attributes& /*attributes*/) {
  return std::make_shared<T>(kArguments...);
}

/// The factory of one operator in a family.
template <auto kFactory, auto kKind>
OpPtr of_kind(const Attributes& attributes) {
  return kFactory(kKind, attributes);
}

struct Entry {
  std::string_view type;
  Factory factory;
};

constexpr auto kTable = std::to_array<Entry>({
    {"Abs", of_kind<make_unary, Unary::Kind::Abs>},
    {"Acos", of_kind<make_unary, Unary::Kind::Acos>},
    {"Acosh", of_kind<make_unary, Unary::Kind::Acosh>},
    {"Add", plain<Binary, Binary::Kind::Add>},
    {"And", plain<Binary, Binary::Kind::And>},
    {"ArgMax", make_arg_max},
    {"ArgMin", make_arg_min},
    {"Asin", of_kind<make_unary, Unary::Kind::Asin>},
    {"Asinh", of_kind<make_unary, Unary::Kind::Asinh>},
    {"Atan", of_kind<make_unary, Unary::Kind::Atan>},
    {"Atanh", of_kind<make_unary, Unary::Kind::Atanh>},
    {"AveragePool", make_average_pool},
    {"BatchNormalization", make_batch_normalization},
    {"BitShift", make_bit_shift},
    {"BitwiseAnd", plain<Binary, Binary::Kind::BitwiseAnd>},
    {"BitwiseNot", make_bitwise_not},
    {"BitwiseOr", plain<Binary, Binary::Kind::BitwiseOr>},
    {"BitwiseXor", plain<Binary, Binary::Kind::BitwiseXor>},
    {"Cast", make_cast},
    {"CastLike", plain<CastLike>},
    {"Ceil", of_kind<make_unary, Unary::Kind::Ceil>},
    {"Celu", of_kind<make_unary, Unary::Kind::Celu>},
    {"Clip", plain<Clip>},
    {"Concat", make_concat},
    {"ConstantOfShape", make_constant_of_shape},
    {"Conv", make_conv},
    {"ConvTranspose", make_conv_transpose},
    {"Cos", of_kind<make_unary, Unary::Kind::Cos>},
    {"Cosh", of_kind<make_unary, Unary::Kind::Cosh>},
    {"CumProd", make_cum_prod},
    {"CumSum", make_cum_sum},
    {"DepthToSpace", make_depth_to_space},
    {"Div", plain<Binary, Binary::Kind::Div>},
    {"Dropout", plain<Dropout>},
    {"Elu", of_kind<make_unary, Unary::Kind::Elu>},
    {"Equal", plain<Compare, Compare::Kind::Equal>},
    {"Erf", of_kind<make_unary, Unary::Kind::Erf>},
    {"Exp", of_kind<make_unary, Unary::Kind::Exp>},
    {"Expand", plain<Expand>},
    {"Expm1", of_kind<make_unary, Unary::Kind::Expm1>},
    {"Flatten", make_flatten},
    {"Floor", of_kind<make_unary, Unary::Kind::Floor>},
    {"Gather", make_gather},
    {"GatherElements", make_gather_elements},
    {"GatherND", make_gather_nd},
    {"Gelu", of_kind<make_unary, Unary::Kind::Gelu>},
    {"Gemm", make_gemm},
    {"GlobalAveragePool", plain<GlobalAveragePool>},
    {"GlobalMaxPool", plain<GlobalMaxPool>},
    {"Greater", plain<Compare, Compare::Kind::Greater>},
    {"GreaterOrEqual", plain<Compare, Compare::Kind::GreaterOrEqual>},
    {"GridSample", make_grid_sample},
    {"GroupNormalization", make_group_normalization},
    {"HardSigmoid", of_kind<make_unary, Unary::Kind::HardSigmoid>},
    {"HardSwish", of_kind<make_unary, Unary::Kind::HardSwish>},
    {"Hardmax", make_hardmax},
    {"Identity", plain<Identity>},
    {"InstanceNormalization", make_instance_normalization},
    {"IsInf", make_is_inf},
    {"IsNaN", plain<IsNaN>},
    {"LayerNormalization", make_layer_normalization},
    {"LeakyRelu", of_kind<make_unary, Unary::Kind::LeakyRelu>},
    {"Less", plain<Compare, Compare::Kind::Less>},
    {"LessOrEqual", plain<Compare, Compare::Kind::LessOrEqual>},
    {"Log", of_kind<make_unary, Unary::Kind::Log>},
    {"Log1p", of_kind<make_unary, Unary::Kind::Log1p>},
    {"LogSoftmax", make_log_softmax},
    {"LpNormalization", make_lp_normalization},
    {"LpPool", make_lp_pool},
    {"MatMul", plain<MatMul>},
    {"MatMulInteger", make_mat_mul_integer},
    {"Max", plain<Variadic, Variadic::Kind::Max>},
    {"MaxPool", make_max_pool},
    {"Mean", plain<Variadic, Variadic::Kind::Mean>},
    {"Min", plain<Variadic, Variadic::Kind::Min>},
    {"Mish", of_kind<make_unary, Unary::Kind::Mish>},
    {"Mod", make_mod},
    {"Mul", plain<Binary, Binary::Kind::Mul>},
    {"Neg", of_kind<make_unary, Unary::Kind::Neg>},
    {"NonZero", make_non_zero},
    {"Not", plain<Not>},
    {"Or", plain<Binary, Binary::Kind::Or>},
    {"PRelu", plain<Binary, Binary::Kind::PRelu>},
    {"Pad", make_pad},
    {"Pow", plain<Binary, Binary::Kind::Pow>},
    {"RMSNormalization", make_rms_normalization},
    {"Range", make_range},
    {"Reciprocal", of_kind<make_unary, Unary::Kind::Reciprocal>},
    {"ReduceL1", of_kind<make_reduce, Reduce::Kind::L1>},
    {"ReduceL2", of_kind<make_reduce, Reduce::Kind::L2>},
    {"ReduceLogSum", of_kind<make_reduce, Reduce::Kind::LogSum>},
    {"ReduceLogSumExp", of_kind<make_reduce, Reduce::Kind::LogSumExp>},
    {"ReduceMax", of_kind<make_reduce, Reduce::Kind::Max>},
    {"ReduceMean", of_kind<make_reduce, Reduce::Kind::Mean>},
    {"ReduceMin", of_kind<make_reduce, Reduce::Kind::Min>},
    {"ReduceProd", of_kind<make_reduce, Reduce::Kind::Prod>},
    {"ReduceSum", of_kind<make_reduce, Reduce::Kind::Sum>},
    {"ReduceSumSquare", of_kind<make_reduce, Reduce::Kind::SumSquare>},
    {"Relu", of_kind<make_unary, Unary::Kind::Relu>},
    {"Reshape", make_reshape},
    {"Resize", make_resize},
    {"Round", of_kind<make_unary, Unary::Kind::Round>},
    {"ScatterElements", make_scatter_elements},
    {"ScatterND", make_scatter_nd},
    {"Selu", of_kind<make_unary, Unary::Kind::Selu>},
    {"Shape", make_shape},
    {"Shrink", of_kind<make_unary, Unary::Kind::Shrink>},
    {"Sigmoid", of_kind<make_unary, Unary::Kind::Sigmoid>},
    {"Sign", of_kind<make_unary, Unary::Kind::Sign>},
    {"Sin", of_kind<make_unary, Unary::Kind::Sin>},
    {"Sinh", of_kind<make_unary, Unary::Kind::Sinh>},
    {"Size", make_size},
    {"Slice", plain<Slice>},
    {"Softmax", make_softmax},
    {"Softplus", of_kind<make_unary, Unary::Kind::Softplus>},
    {"Softsign", of_kind<make_unary, Unary::Kind::Softsign>},
    {"SpaceToDepth", make_space_to_depth},
    {"Split", make_split},
    {"Sqrt", of_kind<make_unary, Unary::Kind::Sqrt>},
    {"Squeeze", plain<Squeeze>},
    {"Sub", plain<Binary, Binary::Kind::Sub>},
    {"Sum", plain<Variadic, Variadic::Kind::Sum>},
    {"Swish", of_kind<make_unary, Unary::Kind::Swish>},
    {"Tan", of_kind<make_unary, Unary::Kind::Tan>},
    {"Tanh", of_kind<make_unary, Unary::Kind::Tanh>},
    {"ThresholdedRelu", of_kind<make_unary, Unary::Kind::ThresholdedRelu>},
    {"Tile", make_tile},
    {"TopK", make_top_k},
    {"Transpose", make_transpose},
    {"Trilu", make_trilu},
    {"Unsqueeze", plain<Unsqueeze>},
    {"Where", plain<Where>},
    {"Xor", plain<Binary, Binary::Kind::Xor>},
});

static_assert(std::ranges::is_sorted(kTable, {}, &Entry::type));

}  // namespace

Factory find_operator(std::string_view type) {
  const auto found = std::ranges::equal_range(kTable, type, {}, &Entry::type);
  return found.empty() ? nullptr : found.front().factory;
}

std::vector<std::string_view> operator_types() {
  std::vector<std::string_view> types(kTable.size());
  std::ranges::transform(kTable, types.begin(), &Entry::type);
  return types;
}

}  // namespace ferrule::ops
