#include "ops/table.h"

#include <algorithm>
#include <array>

#include "ops/containers/optional.h"
#include "ops/containers/sequence.h"
#include "ops/contrib/contrib.h"
#include "ops/elementwise/bits.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/ml/categories.h"
#include "ops/ml/features.h"
#include "ops/ml/linear.h"
#include "ops/ml/trees.h"
#include "ops/movement/concat.h"
#include "ops/movement/gather.h"
#include "ops/movement/pad.h"
#include "ops/movement/patterns.h"
#include "ops/movement/placement.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/sizes.h"
#include "ops/movement/views.h"
#include "ops/products/det.h"
#include "ops/products/matmul.h"
#include "ops/products/recurrent.h"
#include "ops/products/transformer.h"
#include "ops/quantized/quantized.h"
#include "ops/random/random.h"
#include "ops/reductions/cumulative.h"
#include "ops/reductions/normalization.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "ops/reductions/weightless_normalization.h"
#include "ops/selection/boxes.h"
#include "ops/selection/masks.h"
#include "ops/selection/ranking.h"
#include "ops/selection/unique.h"
#include "ops/signal/signal.h"
#include "ops/text/hash.h"
#include "ops/text/ngrams.h"
#include "ops/text/text.h"
#include "ops/text/tokenizer.h"
#include "ops/training/loss.h"
#include "ops/training/optimizers.h"
#include "ops/windows/conv.h"
#include "ops/windows/deform_conv.h"
#include "ops/windows/grid_sample.h"
#include "ops/windows/pool.h"
#include "ops/windows/resize.h"
#include "ops/windows/roi.h"
#include "ops/windows/spatial.h"

namespace ferrule::ops {
namespace {

/// The factory of an operator that has no attributes.
template <class T>
OpPtr plain(const Attributes& /*attributes*/) {
  return std::make_shared<T>();
}

/// The factory of one operator in a family.
template <auto kFactory, auto kKind>
OpPtr of_kind(const Attributes& attributes) {
  return kFactory(kKind, attributes);
}

constexpr auto kTable = std::to_array<TableEntry>({
    {"AffineGrid", make_affine_grid},
    {"ArgMax", make_arg_max},
    {"ArgMin", make_arg_min},
    {"AveragePool", make_average_pool},
    {"BatchNormalization", make_batch_normalization},
    {"Bernoulli", make_bernoulli},
    {"BitCast", make_bit_cast},
    {"BlackmanWindow", make_blackman_window},
    {"Cast", make_cast},
    {"CastLike", make_cast_like},
    {"CenterCropPad", make_center_crop_pad},
    {"Col2Im", make_col2im},
    {"Compress", make_compress},
    {"Concat", make_concat},
    {"ConcatFromSequence", make_concat_from_sequence},
    {"ConstantOfShape", make_constant_of_shape},
    {"Conv", make_conv},
    {"ConvInteger", make_conv_integer},
    {"ConvTranspose", make_conv_transpose},
    {"CumProd", make_cum_prod},
    {"CumSum", make_cum_sum},
    {"DFT", make_dft},
    {"DeformConv", make_deform_conv},
    {"DepthToSpace", make_depth_to_space},
    {"DequantizeLinear", make_dequantize_linear},
    {"Det", make_det},
    {"Dropout", make_dropout},
    {"DynamicQuantizeLinear", make_dynamic_quantize_linear},
    {"EfficientNMS_TRT", make_efficient_nms},
    {"Expand", plain<Expand>},
    {"EyeLike", make_eye_like},
    {"Flatten", make_flatten},
    {"GRU", make_gru},
    {"Gather", make_gather},
    {"GatherElements", make_gather_elements},
    {"GatherND", make_gather_nd},
    {"Gemm", make_gemm},
    {"GlobalAveragePool", plain<GlobalAveragePool>},
    {"GlobalLpPool", make_global_lp_pool},
    {"GlobalMaxPool", plain<GlobalMaxPool>},
    {"GridSample", make_grid_sample},
    {"GroupNormalization", make_group_normalization},
    {"GroupedMatMul", make_grouped_mat_mul},
    {"HammingWindow", make_hamming_window},
    {"HannWindow", make_hann_window},
    {"Hardmax", make_hardmax},
    {"Identity", plain<Identity>},
    {"InstanceNormalization", make_instance_normalization},
    {"LRN", make_lrn},
    {"LSTM", make_lstm},
    {"LayerNormalization", make_layer_normalization},
    {"LinearAttention", make_linear_attention},
    {"LogCumSumExp", make_log_cum_sum_exp},
    {"LogSoftmax", make_log_softmax},
    {"LpNormalization", make_lp_normalization},
    {"LpPool", make_lp_pool},
    {"MatMul", plain<MatMul>},
    {"MatMulInteger", make_mat_mul_integer},
    {"MaxPool", make_max_pool},
    {"MaxRoiPool", make_max_roi_pool},
    {"MaxUnpool", make_max_unpool},
    {"Mean", plain<Mean>},
    {"MeanVarianceNormalization", make_mean_variance_normalization},
    {"MelWeightMatrix", make_mel_weight_matrix},
    {"Multinomial", make_multinomial},
    {"NegativeLogLikelihoodLoss", make_negative_log_likelihood_loss},
    {"NonMaxSuppression", make_non_max_suppression},
    {"NonZero", make_non_zero},
    {"OneHot", make_one_hot},
    {"Optional", make_optional},
    {"OptionalGetElement", make_optional_get_element},
    {"OptionalHasElement", make_optional_has_element},
    {"Pack", make_pack},
    {"Pad", make_pad},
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
    {"Reshape", make_reshape},
    {"Resize", make_resize},
    {"ReverseSequence", make_reverse_sequence},
    {"RoiAlign", make_roi_align},
    {"STFT", make_stft},
    {"ScatterElements", make_scatter_elements},
    {"ScatterND", make_scatter_nd},
    {"SequenceAt", make_sequence_at},
    {"SequenceConstruct", make_sequence_construct},
    {"SequenceEmpty", make_sequence_empty},
    {"SequenceErase", make_sequence_erase},
    {"SequenceInsert", make_sequence_insert},
    {"SequenceLength", make_sequence_length},
    {"Shape", make_shape},
    {"Size", make_size},
    {"Slice", plain<Slice>},
    {"Softmax", make_softmax},
    {"SpaceToDepth", make_space_to_depth},
    {"Split", make_split},
    {"SplitToSequence", make_split_to_sequence},
    {"Squeeze", plain<Squeeze>},
    {"StringConcat", make_string_concat},
    {"StringNormalizer", make_string_normalizer},
    {"StringSplit", make_string_split},
    {"TensorScatter", make_tensor_scatter},
    {"TfIdfVectorizer", make_tf_idf_vectorizer},
    {"Tile", make_tile},
    {"TopK", make_top_k},
    {"Transpose", make_transpose},
    {"Trilu", make_trilu},
    {"Unique", make_unique},
    {"Unpack", make_unpack},
    {"Unsqueeze", plain<Unsqueeze>},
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
    {"com.microsoft.AttnLSTM", make_attention_lstm},
    {"com.microsoft.CropAndResize", make_crop_and_resize},
    {"com.microsoft.DynamicTimeWarping", make_dynamic_time_warping},
    {"com.microsoft.Inverse", make_inverse},
    {"com.microsoft.MaxpoolWithMask", make_max_pool_with_mask},
    {"com.microsoft.MurmurHash3", make_murmur_hash},
    {"com.microsoft.Tokenizer", make_tokenizer},
});

static_assert(std::ranges::is_sorted(kTable, {}, &TableEntry::type));

std::array<std::span<const TableEntry>, 2> tables() { return {kTable, elementwise_operators()}; }

}  // namespace

Factory find_operator(std::string_view type) {
  for (const std::span<const TableEntry> table : tables()) {
    const auto found = std::ranges::equal_range(table, type, {}, &TableEntry::type);
    if (!found.empty()) return found.front().factory;
  }
  return nullptr;
}

std::vector<std::string_view> operator_types() {
  std::vector<std::string_view> types;
  for (const std::span<const TableEntry> table : tables()) {
    for (const TableEntry& entry : table) types.push_back(entry.type);
  }
  std::ranges::sort(types);
  return types;
}

}  // namespace ferrule::ops
