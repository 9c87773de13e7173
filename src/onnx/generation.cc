#include "onnx/generation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/elements.h"
#include "ops/generation/generate.h"
#include "ops/generation/ngrams.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

using ops::generation::Family;
using ops::generation::Feed;
using ops::generation::Method;

constexpr auto kBeamInputs = std::to_array<std::string_view>(
    {"input_ids", "max_length", "min_length", "num_beams", "num_return_sequences", "length_penalty",
     "repetition_penalty", "vocab_mask", "prefix_vocab_mask", "attention_mask", "decoder_input_ids",
     "logits_processor", "cross_qk_layer_head", "extra_decoding_ids", "temperature"});
constexpr auto kSamplingInputs = std::to_array<std::string_view>(
    {"input_ids", "max_length", "min_length", "repetition_penalty", "vocab_mask",
     "prefix_vocab_mask", "attention_mask", "presence_mask", "seed"});

struct GenerationSchema {
  std::string_view type;
  Method method;
  std::span<const std::string_view> inputs;
  std::span<const std::string_view> unsupported_outputs = {};
  std::size_t outputs() const { return method == Method::Beams ? 3 : 1; }
};

constexpr std::array<std::string_view, 1> kSamplingExtras{"filtered_logits"};
constexpr std::array<std::string_view, 2> kWhisperExtras{"cross_qk", "non_speech_probs"};
constexpr std::array<GenerationSchema, 4> kGenerationSchemas{{
    {"BeamSearch", Method::Beams, std::span(kBeamInputs).first(12)},
    {"GreedySearch", Method::Greedy, std::span(kSamplingInputs).first(7)},
    {"Sampling", Method::Sampling, kSamplingInputs, kSamplingExtras},
    {"WhisperBeamSearch", Method::Beams, kBeamInputs, kWhisperExtras},
}};

class GenerationMaker {
 public:
  GenerationMaker(const Draft& draft, const BuildBody& build, Graph& graph)
      : draft_(draft),
        attributes_(draft.attributes),
        schema_(*std::ranges::find(kGenerationSchemas, draft.type.substr(draft.type.rfind('.') + 1),
                                   &GenerationSchema::type)),
        build_(build),
        graph_(graph),
        network_{read_family()} {}

  ControlNode make(std::size_t captures) && {
    check_outputs();
    std::vector<std::string_view> names = take_inputs();
    network_.family == Family::Gpt ? add_decoders() : add_encoder_and_decoder();
    const bool has_prompt = std::ranges::count(names, "decoder_input_ids") > 0;
    node_.op = ops::generation::make_generate(std::string(schema_.type), read_settings(has_prompt),
                                              std::move(names), draft_.outputs, captures);
    return std::move(node_);
  }

 private:
  using Declared = std::vector<TensorInfo>;

  Family read_family() const {
    const bool is_whisper = schema_.type == "WhisperBeamSearch";
    const int64_t type = ops::bounded(attributes_, "model_type", 0, is_whisper ? 2 : 0);
    if (is_whisper ? type != 2 : type > (schema_.method == Method::Beams ? 2 : 0))
      unsupported("attribute \"model_type\": {} is not supported", type);
    return static_cast<Family>(type);
  }

  void check_outputs() const {
    if (ops::flag(attributes_, "decoder_output_cross_qk"))
      unsupported("attribute \"decoder_output_cross_qk\" is not supported");
    if (draft_.outputs <= schema_.outputs()) return;
    const std::size_t last = draft_.outputs - schema_.outputs() - 1;
    if (last < schema_.unsupported_outputs.size())
      unsupported("output \"{}\" is not supported", schema_.unsupported_outputs[last]);
    invalid("expected at most {} outputs, got {}", schema_.outputs(), draft_.outputs);
  }

  /// Gives the node the inputs that are not omitted, and returns their names.
  std::vector<std::string_view> take_inputs() {
    if (draft_.inputs.size() > schema_.inputs.size())
      invalid("expected at most {} inputs, got {}", schema_.inputs.size(), draft_.inputs.size());
    Composer composer(draft_, graph_);
    const bool is_whisper = network_.family == Family::Whisper;
    std::vector<std::string_view> names;
    for (std::size_t i = 0; i < schema_.inputs.size(); ++i) {
      const std::string_view name = schema_.inputs[i];
      Value* input = i < 2 ? composer.input(i) : composer.optional(i);
      if (input == nullptr) {
        if (name != "seed") continue;
        input = draw_seed(composer);
      } else if (name == "cross_qk_layer_head" || name == "extra_decoding_ids") {
        unsupported("input \"{}\" is not supported", name);
      } else if (name == "decoder_input_ids" && !is_whisper) {
        unsupported("input \"{}\" is supported only for Whisper", name);
      } else if (name.ends_with("_penalty") || name == "temperature" || (i == 0 && is_whisper)) {
        ops::expect_type(input->type, ops::Types::Float, name);
      } else if (input->type != DataType::Int32) {
        invalid("{}: expected int32, got {}", name, describe(input->type));
      }
      names.push_back(name);
      node_.inputs.push_back(input);
    }
    return names;
  }

  /// So that it follows the session's seed and the run's number, as the random operators do.
  static Value* draw_seed(Composer& composer) {
    const ops::Attributes uniform{{{"shape", Shape{1}},
                                   {"dtype", static_cast<int64_t>(DataType::Float64)},
                                   {"high", 0x1p53F}}};
    return composer.cast(composer.add("RandomUniform", {}, uniform)[0], DataType::Int64);
  }

  /// -1 is none. Without a fallback it is required.
  std::int32_t token(std::string_view name, std::optional<int64_t> fallback = -1) const {
    return static_cast<std::int32_t>(ops::bounded(attributes_, name, -1, fallback));
  }

  float real(std::string_view name, float fallback) const {
    const float value = attributes_.get(name, fallback);
    if (!std::isfinite(value)) invalid("attribute \"{}\": expected a finite number", name);
    return value;
  }

  ops::generation::Settings read_settings(bool has_prompt) const {
    if (network_.family != Family::Gpt && !has_prompt && token("decoder_start_token_id") < 0)
      invalid("attribute \"decoder_start_token_id\" is missing");
    // ONNX Runtime's custom sampling differs only in having no such minimum.
    const int64_t least_kept = ops::flag(attributes_, "custom")
                                   ? 1
                                   : ops::bounded(attributes_, "min_tokens_to_keep", 0, 1);
    return {
        .method = schema_.method,
        .network = network_,
        .tokens = {.end = token("eos_token_id", std::nullopt),
                   .padding = token("pad_token_id", std::nullopt),
                   .start = token("decoder_start_token_id"),
                   .translate = token("translate_token_id"),
                   .transcribe = token("transcribe_token_id"),
                   .start_of_lm = token("start_of_lm_token_id"),
                   .no_timestamps = token("no_timestamps_token_id"),
                   .first_timestamp = token("beginning_timestamp_token_id")},
        .vocabulary = std::max<int64_t>(ops::bounded(attributes_, "vocab_size", -1, -1), 0),
        .unrepeated_ngram = ops::bounded(attributes_, "no_repeat_ngram_size", 0, 0),
        .stops_early = ops::flag(attributes_, "early_stopping"),
        .temperature = real("temperature", 1),
        .presence_penalty = real("presence_penalty", 0),
        .top_p = real("top_p", 0),
        .least_kept = std::max<int64_t>(least_kept, 1),
        .filter_value = attributes_.get("filter_value", -1e20F),
    };
  }

  bool has_body(const char* attribute) const { return draft_.declared_inputs.contains(attribute); }

  const Declared& inputs_of(const char* attribute) const {
    if (!has_body(attribute)) invalid("attribute \"{}\" is missing", attribute);
    const Declared& inputs = draft_.declared_inputs.at(attribute);
    if (std::ranges::count(inputs, "past_sequence_length", &TensorInfo::name) > 0) {
      unsupported(
          "{}: a cache that is shared between past and present is not supported; convert the model "
          "for the CPU",
          attribute);
    }
    return inputs;
  }

  static Feed tokens_feed(const TensorInfo& declared, Feed::Kind kind,
                          Dim length = Dim::unknown()) {
    return {declared.name, kind, {DataType::Int32, Dims{Dim::unknown(), length}}};
  }

  /// It has the declared sizes, except for its rows and its length.
  static Feed floats_feed(const TensorInfo& declared, Feed::Kind kind, std::size_t index,
                          std::size_t row_axis = 0) {
    if (!ops::is_float(declared.type))
      invalid("expected the input \"{}\" of a body to be declared as floats", declared.name);
    Feed feed{declared.name, kind, {declared.type}, index};
    if (!declared.shape) return feed;
    Dims& dims = feed.fact.shape.emplace();
    for (const Dimension& axis : *declared.shape) {
      const bool is_length =
          kind != Feed::Kind::Source && dims.size() + 2 == declared.shape->size();
      const bool is_fixed = axis.size && !is_length && dims.size() != row_axis;
      dims.push_back(is_fixed ? *axis.size : Dim::unknown());
    }
    return feed;
  }

  /// Its sizes are those that the decoder declares for that cache, as an input or as an output.
  void add_empty_cache(const TensorInfo& past) {
    const std::size_t rank = network_.row_axis() + 4;
    const TensorInfo& present =
        draft_.declared_outputs.at("decoder")[1 + network_.empty_caches.size()];
    Shape shape(rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (axis == network_.row_axis() || axis == rank - 2) continue;
      for (const TensorInfo* info : {&present, &past}) {
        if (info->shape && info->shape->size() == rank)
          shape[axis] = (*info->shape)[axis].size.value_or(shape[axis]);
      }
      if (shape[axis] <= 0)
        invalid("decoder: expected \"{}\" to have rank {} and a fixed axis {}", past.name, rank,
                axis);
    }
    network_.empty_caches.emplace_back(past.type, shape);
  }

  void add_body(const char* attribute, std::vector<Feed> feeds, std::size_t outputs) {
    std::vector<Fact> facts;
    for (const Feed& feed : feeds) facts.push_back(feed.fact);
    const Graph& body = node_.bodies.emplace_back(build_(attribute, facts));
    if (body.outputs().size() != outputs)
      invalid("{}: expected {} outputs, got {}", attribute, outputs, body.outputs().size());
    for (const Value* output : body.outputs())
      ops::expect_type(output->type, ops::Types::Float, format("{}: {}", attribute, output->name));
    network_.feeds.push_back(std::move(feeds));
  }

  /// (tokens, positions, mask, caches...) to (logits, caches...).
  void add_decoders() {
    if (has_body("encoder")) invalid("attribute \"encoder\" does not go with model_type 0");
    const std::size_t count = inputs_of("decoder").size();
    if (count < 4) invalid("decoder: expected at least 4 inputs, got {}", count);
    const auto add = [&](const char* attribute, Dim length) {
      const Declared& inputs = inputs_of(attribute);
      if (inputs.size() != count)
        invalid("{}: expected {} inputs, got {}", attribute, count, inputs.size());
      std::vector<Feed> feeds{tokens_feed(inputs[0], Feed::Kind::NewTokens, length),
                              tokens_feed(inputs[1], Feed::Kind::Positions, length),
                              tokens_feed(inputs[2], Feed::Kind::Mask)};
      for (std::size_t i = 3; i < count; ++i)
        feeds.push_back(floats_feed(inputs[i], Feed::Kind::Cache, i - 3, 1));
      add_body(attribute, std::move(feeds), count - 2);
    };
    add("decoder", has_body("init_decoder") ? 1 : Dim::unknown());
    if (has_body("init_decoder")) add("init_decoder", Dim::unknown());
    for (const TensorInfo& past : std::span(inputs_of("decoder")).subspan(3)) add_empty_cache(past);
  }

  /// The decoder takes (tokens, some of the encoder's inputs and its result, caches..., cross
  /// caches...) to (logits, caches...). The encoder gives (logits, its result, caches..., cross
  /// caches...), or the cross caches alone if it takes no tokens for the decoder.
  void add_encoder_and_decoder() {
    if (has_body("init_decoder")) invalid("attribute \"init_decoder\" needs model_type 0");
    const Declared& inputs = inputs_of("decoder");
    std::vector<Feed> encoder_feeds = read_encoder_feeds();
    const std::size_t caches =
        std::max<std::size_t>(draft_.declared_outputs.at("decoder").size(), 1) - 1;
    if (caches == 0 || inputs.size() <= 2 * caches) {
      invalid(
          "decoder: expected tokens and two inputs for each of the {} caches that it gives, got {}",
          caches, inputs.size());
    }
    const bool is_bare = encoder_feeds.back().kind != Feed::Kind::AllTokens;
    network_.first_cache = is_bare ? 0 : 2;
    const std::size_t first_cross = is_bare ? 0 : 2 + caches;
    const std::size_t first_past = inputs.size() - 2 * caches;

    const auto& shape = inputs[0].shape;
    const bool takes_one = shape && shape->size() == 2 && shape->back().size == 1;
    std::vector<Feed> feeds{takes_one ? tokens_feed(inputs[0], Feed::Kind::NewTokens, 1)
                                      : tokens_feed(inputs[0], Feed::Kind::AllTokens)};
    for (const TensorInfo& input : std::span(inputs).subspan(1, first_past - 1))
      feeds.push_back(feed_from_encoder(input));
    for (std::size_t i = 0; i < caches; ++i)
      feeds.push_back(floats_feed(inputs[first_past + i], Feed::Kind::Cache, i));
    for (std::size_t i = 0; i < caches; ++i) {
      feeds.push_back(
          floats_feed(inputs[first_past + caches + i], Feed::Kind::EncoderOutput, first_cross + i));
    }
    add_body("decoder", std::move(feeds), 1 + caches);
    add_body("encoder", std::move(encoder_feeds), first_cross + caches);
    for (std::size_t i = 0; is_bare && i < caches; ++i) add_empty_cache(inputs[first_past + i]);
  }

  std::vector<Feed> read_encoder_feeds() const {
    const Declared& inputs = inputs_of("encoder");
    const bool is_whisper = network_.family == Family::Whisper;
    if (inputs.size() != 2 && (is_whisper || inputs.size() != 3))
      invalid("encoder: expected {} inputs, got {}", is_whisper ? "2" : "2 or 3", inputs.size());
    std::vector<Feed> feeds{is_whisper ? floats_feed(inputs[0], Feed::Kind::Source, 0)
                                       : tokens_feed(inputs[0], Feed::Kind::Source)};
    if (!is_whisper) feeds.push_back(tokens_feed(inputs[1], Feed::Kind::Mask));
    if (feeds.size() < inputs.size())
      feeds.push_back(tokens_feed(inputs.back(), Feed::Kind::AllTokens));
    return feeds;
  }

  Feed feed_from_encoder(const TensorInfo& input) const {
    if (input.name == "encoder_hidden_states" && network_.first_cache > 0)
      return floats_feed(input, Feed::Kind::EncoderOutput, 1);
    if (network_.family == Family::T5) {
      if (input.name == "encoder_input_ids") return tokens_feed(input, Feed::Kind::Source);
      if (input.name == "encoder_attention_mask") return tokens_feed(input, Feed::Kind::Mask);
    }
    invalid("decoder: the encoder has nothing for the input \"{}\"", input.name);
  }

  const Draft& draft_;
  const ops::Attributes& attributes_;
  const GenerationSchema& schema_;
  const BuildBody& build_;
  Graph& graph_;
  ops::generation::Network network_;
  ControlNode node_;
};

}  // namespace

ControlNode make_generation_node(const Draft& draft, std::size_t captures, const BuildBody& build,
                                 Graph& graph) {
  return GenerationMaker(draft, build, graph).make(captures);
}

Values lower_bifurcation_detector(Composer& c) {
  return c.add(ops::generation::make_bifurcation_detector(c.attributes()),
               {c.input(0), c.input(1), c.input(2), c.optional(3)}, 2);
}

Values lower_ngram_repeat_block(Composer& c) {
  return c.add(ops::generation::make_ngram_repeat_block(c.attributes()), {c.input(0), c.input(1)},
               1);
}

}  // namespace ferrule::onnx
