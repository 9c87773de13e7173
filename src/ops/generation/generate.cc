#include "ops/generation/generate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "ops/elements.h"
#include "ops/generation/decoder.h"
#include "ops/generation/scores.h"
#include "ops/generation/search.h"
#include "ops/rules.h"
#include "ops/with_type.h"

namespace ferrule::ops::generation {
namespace {

constexpr int64_t kMostBeams = 128;
constexpr int64_t kMostTokens = 65536;

void expect_tensor_shape(const Tensor& tensor, const Dims& shape, std::string_view what) {
  if (!tensor) return;
  const Fact fact = Fact::of(tensor);
  expect_shape(&fact, shape, what);
}

/// The inputs of a run, by name.
struct NamedInputs {
  Tensor operator[](std::string_view name) const {
    const auto found = std::ranges::find(names, name);
    return found != names.end() ? tensors[found - names.begin()] : Tensor();
  }

  template <class T>
  T number(std::string_view name, T fallback) const {
    const Tensor tensor = (*this)[name];
    if (tensor && tensor.size() != 1)
      invalid("{}: expected one element, got {}", name, describe(tensor));
    return scalar(tensor, fallback);
  }

  int64_t integer(std::string_view name, int64_t fallback, int64_t low, int64_t high) const {
    const int64_t value = number(name, fallback);
    if (value < low || value > high)
      invalid("{}: expected {} to {}, got {}", name, low, high, value);
    return value;
  }

  float real(std::string_view name, float fallback) const {
    const auto value = static_cast<float>(number<double>(name, fallback));
    if (!std::isfinite(value)) invalid("{}: expected a finite number, got {}", name, value);
    return value;
  }

  std::span<const std::string_view> names;
  Inputs tensors;
};

Request read_request(const NamedInputs& inputs, const Settings& settings) {
  const bool is_whisper = settings.network.family == Family::Whisper;
  const Tensor source = inputs["input_ids"];
  expect_tensor_shape(source, unknown_dims(is_whisper ? 3 : 2), "input_ids");
  if (source.size() == 0) invalid("input_ids: expected some elements, got {}", describe(source));
  const int64_t beams = inputs.integer("num_beams", 1, 1, kMostBeams);
  Request request{
      .source = source,
      .attention_mask = inputs["attention_mask"],
      .decoder_prompt = inputs["decoder_input_ids"],
      .vocabulary_mask = inputs["vocab_mask"],
      .prefix_mask = inputs["prefix_vocab_mask"],
      .presence_mask = inputs["presence_mask"],
      .batch = source.shape()[0],
      .max_length = inputs.integer("max_length", 0, 1, kMostTokens),
      .min_length = inputs.number<int64_t>("min_length", 0),
      .beams = beams,
      .returned = inputs.integer("num_return_sequences", 1, 1, beams),
      .length_penalty = inputs.real("length_penalty", 1),
      .repetition_penalty = inputs.real("repetition_penalty", 1),
      .temperature = inputs.real("temperature", settings.temperature),
      .has_timestamps = inputs.integer("logits_processor", 0, 0, is_whisper ? 1 : 0) == 1,
      .seed = static_cast<std::uint64_t>(inputs.number<int64_t>("seed", 0)),
  };
  if (request.repetition_penalty <= 0)
    invalid("repetition_penalty: expected more than 0, got {}", request.repetition_penalty);
  if (request.temperature < 0)
    invalid("temperature: expected at least 0, got {}", request.temperature);
  if (!is_whisper)
    expect_tensor_shape(request.attention_mask, to_dims(source.shape()), "attention_mask");
  expect_tensor_shape(request.decoder_prompt, {request.batch, Dim::unknown()}, "decoder_input_ids");
  return request;
}

/// What the generated tokens follow.
std::vector<Sequence> read_prompts(const Settings& settings, const Request& request) {
  const Tensor& given =
      settings.network.family == Family::Gpt ? request.source : request.decoder_prompt;
  std::vector<Sequence> prompts(request.batch, {settings.tokens.start});
  for (int64_t i = 0; given && i < request.batch; ++i) {
    const auto row = given.data<std::int32_t>().subspan(i * given.shape()[1], given.shape()[1]);
    prompts[i].assign(row.begin(), row.end());
  }
  if (prompts[0].empty()) invalid("decoder_input_ids: expected at least one token, got none");
  if (std::ssize(prompts[0]) >= request.max_length) {
    invalid("max_length: expected more than the {} tokens of the prompt, got {}", prompts[0].size(),
            request.max_length);
  }
  return prompts;
}

void expect_logits_for(int64_t tokens, const Tensor& logits) {
  if (logits.shape()[2] < tokens)
    invalid("expected logits for {} tokens, got {}", tokens, describe(logits));
}

/// The size of the vocabulary. Throws unless all that depends on it agrees.
int64_t check_vocabulary(const Tensor& logits, const Settings& settings, const Request& request) {
  const int64_t size = settings.vocabulary > 0 ? settings.vocabulary : logits.shape()[2];
  expect_logits_for(size, logits);
  if (size > INT32_MAX) invalid("a vocabulary of {} tokens is too large", size);
  expect_tensor_shape(request.vocabulary_mask, {size}, "vocab_mask");
  expect_tensor_shape(request.prefix_mask, {request.batch, size}, "prefix_vocab_mask");
  expect_tensor_shape(request.presence_mask, {request.batch, size}, "presence_mask");
  const int64_t timestamp = settings.tokens.first_timestamp;
  if (request.has_timestamps && (timestamp < 1 || timestamp >= size)) {
    invalid("logits_processor 1 needs a beginning_timestamp_token_id from 1 to {}, got {}",
            size - 1, timestamp);
  }
  return size;
}

class Generate final : public ControlOp {
 public:
  Generate(std::string name, Settings settings, std::vector<std::string_view> inputs,
           std::size_t outputs, std::size_t captures)
      : ControlOp(captures),
        name_(std::move(name)),
        settings_(std::move(settings)),
        inputs_(std::move(inputs)),
        outputs_(outputs) {}

  std::string_view name() const override { return name_; }

  std::vector<Fact> results(InputFacts /*inputs*/, std::span<const Graph> bodies) const override {
    const DataType type = bodies[0].outputs()[0]->type;
    std::vector<Fact> facts{
        {DataType::Int32, unknown_dims(settings_.method == Method::Beams ? 3 : 2)},
        {type, unknown_dims(2)},
        {type, unknown_dims(4)}};
    facts.resize(outputs_);
    return facts;
  }

  std::vector<Tensor> run(Inputs inputs, Bodies& bodies) const override {
    const Request request = read_request({inputs_, inputs}, settings_);
    bodies.reserve(element_count(Shape{request.rows(), request.max_length}) * sizeof(std::int32_t));
    const std::vector<Sequence> prompts = read_prompts(settings_, request);
    Decoder decoder(settings_, request, inputs.last(captures), bodies);
    Tensor logits = decoder.start(prompts);

    const Shape shape{request.rows(), check_vocabulary(logits, settings_, request)};
    bodies.reserve(element_count(shape) * sizeof(float));
    Tensor scores = Tensor::uninitialized(DataType::Float32, shape);
    const std::unique_ptr<Search> search =
        settings_.method == Method::Beams
            ? make_beam_search(settings_, request, outputs_ > 2, bodies)
            : make_token_search(settings_, request, bodies);
    std::vector<Sequence> sequences;
    for (const Sequence& prompt : prompts) sequences.insert(sequences.end(), request.beams, prompt);
    for (bool is_first = true;; is_first = false) {
      score(with_type(std::move(logits), DataType::Float32), sequences, is_first, request, scores,
            bodies.workers());
      const std::vector<Choice> choices = search->choose(scores, sequences);
      std::vector<Sequence> longer;
      for (const Choice& choice : choices)
        longer.emplace_back(sequences[choice.parent]).push_back(choice.token);
      sequences = std::move(longer);
      if (search->is_done() || std::ssize(sequences[0]) == request.max_length) break;
      logits = decoder.advance(sequences, choices);
    }

    std::vector<Tensor> outputs = search->finish(sequences);
    outputs.resize(outputs_);
    for (Tensor& output : std::span(outputs).subspan(1))
      output = with_type(output, bodies.output(0, 0).type);
    return outputs;
  }

 private:
  /// Fills `scores` from the last position of the logits. At first those have a row for each
  /// prompt.
  void score(const Tensor& logits, std::span<const Sequence> sequences, bool is_first,
             const Request& request, Tensor& scores, const Workers& workers) const {
    const int64_t size = scores.shape()[1];
    const int64_t length = logits.shape()[1];
    const int64_t width = logits.shape()[2];
    expect_logits_for(size, logits);
    workers.share(request.rows(), 16 * size, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t prompt = row / request.beams;
        const int64_t last = ((is_first ? prompt : row) + 1) * length - 1;
        const std::span<float> own = scores.data<float>().subspan(row * size, size);
        std::copy_n(&logits.data<float>()[last * width], size, own.begin());
        if (settings_.method == Method::Beams) log_softmax(own);
        if (std::ranges::any_of(own, is_nan<float>))
          invalid("the scores after {} tokens are NaN", sequences[row].size());
        apply_rules(own, sequences[row], prompt, is_first, settings_, request);
      }
    });
  }

  std::string name_;
  Settings settings_;
  std::vector<std::string_view> inputs_;
  std::size_t outputs_;
};

}  // namespace

OpPtr make_generate(std::string name, Settings settings, std::vector<std::string_view> inputs,
                    std::size_t outputs, std::size_t captures) {
  return std::make_shared<Generate>(std::move(name), std::move(settings), std::move(inputs),
                                    outputs, captures);
}

}  // namespace ferrule::ops::generation
