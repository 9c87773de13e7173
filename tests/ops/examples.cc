#include "ops/examples.h"

#include "ops/elements.h"

namespace ferrule::testing {
namespace {

Tensor ones(DataType type, Shape shape) {
  Tensor tensor(type, std::move(shape));
  ops::store<int64_t>(Shape(tensor.size(), 1), tensor);
  return tensor;
}

Tensor real(Shape shape = {}) { return ones(DataType::Float32, std::move(shape)); }
Tensor byte(Shape shape = {}) { return ones(DataType::UInt8, std::move(shape)); }
Tensor whole(Shape shape = {}) { return ones(DataType::Int64, std::move(shape)); }
Tensor sizes(const Shape& values) { return Tensor::from({std::ssize(values)}, values); }

Example recurrent(int64_t gates) {
  return {{{"direction", "bidirectional"}},
          {real({3, 2, 1}), real({2, gates, 1}), real({2, gates, 1}), real({2, 2 * gates}),
           whole({2}), real({2, 2, 1}), real({2, 2, 1}), real({2, 3})}};
}

std::optional<Example> eager_example(std::string_view type) {
  const Tensor sequence = Tensor::sequence(DataType::Float32, {real({2}), real({1})});
  if (type == "ConcatFromSequence") return Example{{{"axis", 0}}, {sequence}};
  if (type == "RandomNormal" || type == "RandomUniform")
    return Example{{{"shape", Shape{2, 3}}}, {}};
  if (type == "SequenceAt" || type == "SequenceErase") return Example{{}, {sequence, whole()}};
  if (type == "SequenceInsert") return Example{{}, {sequence, real(), whole()}};
  if (type == "SequenceLength") return Example{{}, {sequence}};
  return std::nullopt;
}

std::optional<Example> text_example(std::string_view type) {
  const Tensor words = Tensor::from<std::string>({2}, {"one word", ""});
  if (type == "RegexFullMatch" || type == "StringNormalizer" || type == "StringSplit")
    return Example{{}, {words}};
  if (type == "StringConcat") return Example{{}, {words, words}};
  if (type != "TfIdfVectorizer") return std::nullopt;
  return Example{{{"mode", "TF"},
                  {"min_gram_length", 1},
                  {"max_gram_length", 2},
                  {"max_skip_count", 1},
                  {"ngram_counts", Shape{0, 1}},
                  {"ngram_indexes", Shape{2, 0}},
                  {"pool_int64s", Shape{1, 1, 0}}},
                 {whole({2, 3})}};
}

Example microsoft_example(std::string_view type) {
  const Tensor picture = real({2, 2, 3, 3});
  if (type == "AttnLSTM") {
    Example example = recurrent(4);
    example.inputs[1] = real({2, 4, 3});
    example.inputs.insert(example.inputs.end(), {real({2, 1, 3}), real({2, 2, 3}), real({2, 3}),
                                                 real({2, 3, 2}), whole({2}), real({2, 3, 2})});
    return example;
  }
  if (type == "CropAndResize") return {{}, {picture, real({1, 4}), whole({1}), sizes({2, 3})}};
  if (type == "MaxpoolWithMask")
    return {{{"kernel_shape", Shape{2, 2}}}, {picture, whole({1, 2, 3, 3})}};
  if (type == "Tokenizer") {
    return {{{"mark", 1}, {"pad_value", "#"}, {"mincharnum", 1}, {"tokenexp", "[a-z]+"}},
            {Tensor::from<std::string>({2}, {"one word", ""})}};
  }
  return {{}, {real({2, 2})}};
}

/// One set of attributes serves all of ai.onnx.ml: two features, two classes, and a tree of one
/// test.
Example ml_example(std::string_view type) {
  Example example{{{"nodes_modes", std::vector<std::string>{"BRANCH_LT", "LEAF"}},
                   {"cats_strings", std::vector<std::string>{"a", "b"}},
                   {"vectors_per_class", Shape{1, 1}}},
                  {real({3, 2})}};
  const auto set = [&](std::initializer_list<const char*> names, const ops::Attribute& value) {
    for (const char* name : names) example.attributes[name] = value;
  };
  set({"cats_int64s", "class_ids", "classlabels_int64s", "classlabels_ints", "int64_vocabulary",
       "leaf_targetids", "nodes_featureids", "nodes_nodeids", "target_ids", "values_int64s"},
      Shape{0, 1});
  set({"class_nodeids", "nodes_falseleafs", "nodes_falsenodeids", "nodes_trueleafs",
       "nodes_truenodeids", "target_nodeids"},
      Shape{1, 1});
  set({"class_treeids", "nodes_treeids", "target_treeids", "tree_roots"}, Shape{0, 0});
  set({"class_weights", "coefficients", "imputed_value_floats", "keys_floats", "leaf_weights",
       "nodes_splits", "nodes_values", "scale", "target_weights"},
      std::vector<float>{1, 2});
  set({"intercepts", "rho"}, std::vector<float>{1});
  set({"support_vectors"}, std::vector<float>{1, 2, 3, 4});
  if (type == "ArrayFeatureExtractor") example.inputs.push_back(whole({2}));
  if (type == "CastMap" || type == "DictVectorizer")
    example.inputs = {Tensor::map(whole({1}), real({1}))};
  if (type == "CategoryMapper") example.inputs = {whole({3})};
  if (type == "OneHotEncoder") example.attributes.erase("cats_strings");
  if (type == "TreeEnsemble") set({"nodes_modes"}, byte({2}));
  return example;
}

Example optimizer_example(std::string_view type) {
  Example example{{{"alpha", 0.5F}, {"beta", 0.5F}, {"mode", "nesterov"}}, {real(), whole()}};
  example.inputs.resize(type == "Adam" ? 10 : 8, real({2}));
  return example;
}

}  // namespace

std::optional<Example> example_of(std::string_view type) {
  const std::string_view unqualified = type.substr(type.rfind('.') + 1);
  if (type.starts_with("ai.onnx.ml.")) return ml_example(unqualified);
  if (std::optional<Example> example = text_example(type)) return example;
  if (type.starts_with("ai.onnx.preview.training.")) return optimizer_example(unqualified);
  if (type.starts_with("com.microsoft.")) return microsoft_example(unqualified);
  const auto node = [](std::initializer_list<Tensor> inputs) { return Example{{}, inputs}; };
  const Tensor picture = real({2, 2, 3, 3});
  if (type == "AffineGrid") return node({real({1, 2, 3}), sizes({1, 1, 2, 3})});
  if (type == "Col2Im") return node({real({1, 4, 2}), sizes({3}), sizes({2})});
  if (type == "ConvInteger") return node({byte({1, 2, 3}), byte({2, 2, 2}), byte(), byte({2})});
  if (type == "DFT") return node({real({2, 3, 2}), sizes({3}), whole()});
  if (type == "DeformConv")
    return node({real({1, 2, 3}), real({2, 2, 2}), real({1, 2, 2}), real({2}), real({1, 2, 2})});
  if (type == "EfficientNMS_TRT")
    return node({real({2, 3, 2, 4}), real({2, 3, 2}), real({1, 3, 4})});
  if (type == "GRU") return recurrent(3);
  if (type == "GroupedMatMul")
    return node({real({2, 3}), real({2, 3, 3}), whole({2, 2}), real({2, 3})});
  if (type == "LRN") return Example{{{"size", 2}}, {picture}};
  if (type == "LSTM") return recurrent(4);
  if (type == "LinearAttention") {
    return Example{{{"q_num_heads", 2}, {"kv_num_heads", 1}},
                   {real({1, 2, 4}), real({1, 2, 2}), real({1, 2, 3}), real({1, 1, 2, 3}),
                    real({1, 2, 2}), real({1, 2, 1})}};
  }
  if (type == "MaxRoiPool")
    return Example{{{"pooled_shape", Shape{2, 1}}}, {picture, real({1, 5})}};
  if (type == "MaxUnpool")
    return Example{{{"kernel_shape", Shape{2}}},
                   {real({1, 1, 2}), whole({1, 1, 2}), sizes({1, 1, 4})}};
  if (type == "MelWeightMatrix") return node({sizes({2}), sizes({8}), sizes({4}), real(), real()});
  if (type == "NonMaxSuppression")
    return node(
        {real({1, 3, 4}), real({1, 2, 3}), sizes({2}), real(), Tensor(DataType::Float32, {})});
  if (type == "Pack") return Example{{{"bits", 3}}, {byte({2, 3})}};
  if (type == "QLinearConv")
    return node({byte({1, 2, 3}), real(), byte(), byte({2, 2, 2}), real({2}), byte({2}), real(),
                 byte(), whole({2})});
  if (type == "QLinearMatMul")
    return node({byte({2, 3}), real({2}), byte({2, 1}), byte({3, 4}), real({4}), byte({4}), real(),
                 byte()});
  if (type == "RNN") return recurrent(1);
  if (type == "RoiAlign") return node({picture, real({1, 4}), whole({1})});
  if (type == "STFT") return node({real({1, 4, 1}), whole(), real({3}), sizes({3})});
  if (type == "TensorScatter") return node({picture, real({2, 2, 2, 3}), whole({2})});
  if (type == "Unpack")
    return Example{{{"radix", 3}, {"group_size", 2}}, {byte({2, 1}), sizes({3})}};
  return eager_example(type);
}

}  // namespace ferrule::testing
