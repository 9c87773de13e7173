#include "ops/table.h"

#include <algorithm>
#include <array>

#include "ops/binary.h"
#include "ops/bits.h"
#include "ops/boxes.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/grid_sample.h"
#include "ops/matmul.h"
#include "ops/ml/categories.h"
#include "ops/ml/features.h"
#include "ops/ml/linear.h"
#include "ops/ml/trees.h"
#include "ops/ngrams.h"
#include "ops/normalization.h"
#include "ops/optional.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/random.h"
#include "ops/ranking.h"
#include "ops/rearrange.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/selection.h"
#include "ops/sequence.h"
#include "ops/signal.h"
#include "ops/sizes.h"
#include "ops/softmax.h"
#include "ops/spatial.h"
#include "ops/statistics.h"
#include "ops/text.h"
#include "ops/training.h"
#include "ops/transformer.h"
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
    {"AffineGrid", make_affine_grid},
    {"And", plain<Binary, Binary::Kind::And>},
    {"ArgMax", make_arg_max},
    {"ArgMin", make_arg_min},
    {"Asin", of_kind<make_unary, Unary::Kind::Asin>},
    {"Asinh", of_kind<make_unary, Unary::Kind::Asinh>},
    {"Atan", of_kind<make_unary, Unary::Kind::Atan>},
    {"Atanh", of_kind<make_unary, Unary::Kind::Atanh>},
    {"AveragePool", make_average_pool},
    {"BatchNormalization", make_batch_normalization},
    {"Bernoulli", make_bernoulli},
    {"BitCast", make_bit_cast},
    {"BitShift", make_bit_shift},
    {"BitwiseAnd", plain<Binary, Binary::Kind::BitwiseAnd>},
    {"BitwiseNot", make_bitwise_not},
    {"BitwiseOr", plain<Binary, Binary::Kind::BitwiseOr>},
    {"BitwiseXor", plain<Binary, Binary::Kind::BitwiseXor>},
    {"BlackmanWindow", make_blackman_window},
    {"Cast", make_cast},
    {"CastLike", make_cast_like},
    {"Ceil", of_kind<make_unary, Unary::Kind::Ceil>},
    {"Celu", of_kind<make_unary, Unary::Kind::Celu>},
    {"CenterCropPad", make_center_crop_pad},
    {"Clip", plain<Clip>},
    {"Col2Im", make_col2im},
    {"Compress", make_compress},
    {"Concat", make_concat},
    {"ConcatFromSequence", make_concat_from_sequence},
    {"ConstantOfShape", make_constant_of_shape},
    {"Conv", make_conv},
    {"ConvInteger", make_conv_integer},
    {"ConvTranspose", make_conv_transpose},
    {"Cos", of_kind<make_unary, Unary::Kind::Cos>},
    {"Cosh", of_kind<make_unary, Unary::Kind::Cosh>},
    {"CumProd", make_cum_prod},
    {"CumSum", make_cum_sum},
    {"DFT", make_dft},
    {"DeformConv", make_deform_conv},
    {"DepthToSpace", make_depth_to_space},
    {"DequantizeLinear", make_dequantize_linear},
    {"Det", make_det},
    {"Div", plain<Binary, Binary::Kind::Div>},
    {"Dropout", make_dropout},
    {"DynamicQuantizeLinear", make_dynamic_quantize_linear},
    {"Elu", of_kind<make_unary, Unary::Kind::Elu>},
    {"Equal", plain<Compare, Compare::Kind::Equal>},
    {"Erf", of_kind<make_unary, Unary::Kind::Erf>},
    {"Exp", of_kind<make_unary, Unary::Kind::Exp>},
    {"Expand", plain<Expand>},
    {"Expm1", of_kind<make_unary, Unary::Kind::Expm1>},
    {"EyeLike", make_eye_like},
    {"Flatten", make_flatten},
    {"Floor", of_kind<make_unary, Unary::Kind::Floor>},
    {"GRU", make_gru},
    {"Gather", make_gather},
    {"GatherElements", make_gather_elements},
    {"GatherND", make_gather_nd},
    {"Gelu", of_kind<make_unary, Unary::Kind::Gelu>},
    {"Gemm", make_gemm},
    {"GlobalAveragePool", plain<GlobalAveragePool>},
    {"GlobalLpPool", make_global_lp_pool},
    {"GlobalMaxPool", plain<GlobalMaxPool>},
    {"Greater", plain<Compare, Compare::Kind::Greater>},
    {"GreaterOrEqual", plain<Compare, Compare::Kind::GreaterOrEqual>},
    {"GridSample", make_grid_sample},
    {"GroupNormalization", make_group_normalization},
    {"GroupedMatMul", make_grouped_mat_mul},
    {"HammingWindow", make_hamming_window},
    {"HannWindow", make_hann_window},
    {"HardSigmoid", of_kind<make_unary, Unary::Kind::HardSigmoid>},
    {"HardSwish", of_kind<make_unary, Unary::Kind::HardSwish>},
    {"Hardmax", make_hardmax},
    {"Identity", plain<Identity>},
    {"InstanceNormalization", make_instance_normalization},
    {"IsInf", make_is_inf},
    {"IsNaN", plain<IsNaN>},
    {"LRN", make_lrn},
    {"LSTM", make_lstm},
    {"LayerNormalization", make_layer_normalization},
    {"LeakyRelu", of_kind<make_unary, Unary::Kind::LeakyRelu>},
    {"Less", plain<Compare, Compare::Kind::Less>},
    {"LessOrEqual", plain<Compare, Compare::Kind::LessOrEqual>},
    {"LinearAttention", make_linear_attention},
    {"Log", of_kind<make_unary, Unary::Kind::Log>},
    {"Log1p", of_kind<make_unary, Unary::Kind::Log1p>},
    {"LogCumSumExp", make_log_cum_sum_exp},
    {"LogSoftmax", make_log_softmax},
    {"LpNormalization", make_lp_normalization},
    {"LpPool", make_lp_pool},
    {"MatMul", plain<MatMul>},
    {"MatMulInteger", make_mat_mul_integer},
    {"Max", plain<Variadic, Variadic::Kind::Max>},
    {"MaxPool", make_max_pool},
    {"MaxRoiPool", make_max_roi_pool},
    {"MaxUnpool", make_max_unpool},
    {"Mean", plain<Variadic, Variadic::Kind::Mean>},
    {"MeanVarianceNormalization", make_mean_variance_normalization},
    {"MelWeightMatrix", make_mel_weight_matrix},
    {"Min", plain<Variadic, Variadic::Kind::Min>},
    {"Mish", of_kind<make_unary, Unary::Kind::Mish>},
    {"Mod", make_mod},
    {"Mul", plain<Binary, Binary::Kind::Mul>},
    {"Multinomial", make_multinomial},
    {"Neg", of_kind<make_unary, Unary::Kind::Neg>},
    {"NegativeLogLikelihoodLoss", make_negative_log_likelihood_loss},
    {"NonMaxSuppression", make_non_max_suppression},
    {"NonZero", make_non_zero},
    {"Not", plain<Not>},
    {"OneHot", make_one_hot},
    {"Optional", make_optional},
    {"OptionalGetElement", make_optional_get_element},
    {"OptionalHasElement", make_optional_has_element},
    {"Or", plain<Binary, Binary::Kind::Or>},
    {"PRelu", plain<Binary, Binary::Kind::PRelu>},
    {"Pack", make_pack},
    {"Pad", make_pad},
    {"Pow", plain<Binary, Binary::Kind::Pow>},
    {"QLinearConv", make_q_linear_conv},
    {"QLinearMatMul", make_q_linear_mat_mul},
    {"QuantizeLinear", make_quantize_linear},
    {"RMSNormalization", make_rms_normalization},
    {"RNN", make_rnn},
    {"RandomNormal", make_random_normal},
    {"RandomNormalLike", make_random_normal_like},
    {"RandomUniform", make_random_uniform},
    {"RandomUniformLike", make_random_uniform_like},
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
    {"RegexFullMatch", make_regex_full_match},
    {"Relu", of_kind<make_unary, Unary::Kind::Relu>},
    {"Reshape", make_reshape},
    {"Resize", make_resize},
    {"ReverseSequence", make_reverse_sequence},
    {"RoiAlign", make_roi_align},
    {"Round", of_kind<make_unary, Unary::Kind::Round>},
    {"STFT", make_stft},
    {"ScatterElements", make_scatter_elements},
    {"ScatterND", make_scatter_nd},
    {"Selu", of_kind<make_unary, Unary::Kind::Selu>},
    {"SequenceAt", make_sequence_at},
    {"SequenceConstruct", make_sequence_construct},
    {"SequenceEmpty", make_sequence_empty},
    {"SequenceErase", make_sequence_erase},
    {"SequenceInsert", make_sequence_insert},
    {"SequenceLength", make_sequence_length},
    {"Shape", make_shape},
    {"Shrink", of_kind<make_unary, Unary::Kind::Shrink>},
    {"Sigmoid", of_kind<make_unary, Unary::Kind::Sigmoid>},
    {"Sign", of_kind<make_unary, Unary::Kind::Sign>},
    {"Sin", of_kind<make_unary, Unary::Kind::Sin>},
    {"Sinh", of_kind<make_unary, Unary::Kind::Sinh>},
    {"Size", make_size},
    {"Slice", plain<Slice>},
    {"Softmax", make_softmax},
    {"SoftmaxCrossEntropyLoss", make_softmax_cross_entropy_loss},
    {"Softplus", of_kind<make_unary, Unary::Kind::Softplus>},
    {"Softsign", of_kind<make_unary, Unary::Kind::Softsign>},
    {"SpaceToDepth", make_space_to_depth},
    {"Split", make_split},
    {"SplitToSequence", make_split_to_sequence},
    {"Sqrt", of_kind<make_unary, Unary::Kind::Sqrt>},
    {"Squeeze", plain<Squeeze>},
    {"StringConcat", make_string_concat},
    {"StringNormalizer", make_string_normalizer},
    {"StringSplit", make_string_split},
    {"Sub", plain<Binary, Binary::Kind::Sub>},
    {"Sum", plain<Variadic, Variadic::Kind::Sum>},
    {"Swish", of_kind<make_unary, Unary::Kind::Swish>},
    {"Tan", of_kind<make_unary, Unary::Kind::Tan>},
    {"Tanh", of_kind<make_unary, Unary::Kind::Tanh>},
    {"TensorScatter", make_tensor_scatter},
    {"TfIdfVectorizer", make_tf_idf_vectorizer},
    {"ThresholdedRelu", of_kind<make_unary, Unary::Kind::ThresholdedRelu>},
    {"Tile", make_tile},
    {"TopK", make_top_k},
    {"Transpose", make_transpose},
    {"Trilu", make_trilu},
    {"Unique", make_unique},
    {"Unpack", make_unpack},
    {"Unsqueeze", plain<Unsqueeze>},
    {"Where", plain<Where>},
    {"Xor", plain<Binary, Binary::Kind::Xor>},
    {"ai.onnx.ml.ArrayFeatureExtractor", make_array_feature_extractor},
    {"ai.onnx.ml.Binarizer", make_binarizer},
    {"ai.onnx.ml.CastMap", make_cast_map},
    {"ai.onnx.ml.CategoryMapper", make_category_mapper},
    {"ai.onnx.ml.DictVectorizer", make_dict_vectorizer},
    {"ai.onnx.ml.FeatureVectorizer", make_feature_vectorizer},
    {"ai.onnx.ml.Imputer", make_imputer},
    {"ai.onnx.ml.LabelEncoder", make_label_encoder},
    {"ai.onnx.ml.LinearClassifier", make_linear_classifier},
    {"ai.onnx.ml.LinearRegressor", make_linear_regressor},
    {"ai.onnx.ml.Normalizer", make_normalizer},
    {"ai.onnx.ml.OneHotEncoder", make_one_hot_encoder},
    {"ai.onnx.ml.SVMClassifier", make_svm_classifier},
    {"ai.onnx.ml.SVMRegressor", make_svm_regressor},
    {"ai.onnx.ml.Scaler", make_scaler},
    {"ai.onnx.ml.TreeEnsemble", make_tree_ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", make_tree_ensemble_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", make_tree_ensemble_regressor},
    {"ai.onnx.ml.ZipMap", make_zip_map},
    {"ai.onnx.preview.training.Adagrad", make_adagrad},
    {"ai.onnx.preview.training.Adam", make_adam},
    {"ai.onnx.preview.training.Momentum", make_momentum},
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
