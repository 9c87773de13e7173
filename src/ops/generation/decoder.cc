#include "ops/generation/decoder.h"

#include <algorithm>

#include "base/errors.h"
#include "base/spans.h"
#include "ops/rules.h"

namespace ferrule::ops::generation {
namespace {

/// The sequences from position `first` on.
Tensor tokens_from(std::span<const Sequence> sequences, std::size_t first) {
  const auto length = static_cast<int64_t>(sequences[0].size() - first);
  Tensor tokens = Tensor::uninitialized(DataType::Int32, {std::ssize(sequences), length});
  auto next = tokens.data<std::int32_t>().begin();
  for (const Sequence& sequence : sequences)
    next = copy_range(std::span(sequence).subspan(first), next);
  return tokens;
}

Tensor with_column_of_ones(const Tensor& mask) {
  const int64_t width = mask.shape()[1];
  Tensor wider = Tensor::uninitialized(DataType::Int32, {mask.shape()[0], width + 1});
  auto next = wider.data<std::int32_t>().begin();
  for (int64_t row = 0; row < mask.shape()[0]; ++row) {
    next = copy_range(mask.data<std::int32_t>().subspan(row * width, width), next);
    *next++ = 1;
  }
  return wider;
}

/// A body's passes have relied on what it was built for.
void expect_suits(const Tensor& tensor, const Feed& feed) {
  if (tensor.type() != feed.fact.type)
    invalid("{}: expected {}, got {}", feed.name, describe(feed.fact.type), describe(tensor));
  const Fact given = Fact::of(tensor);
  if (feed.fact.shape) expect_shape(&given, feed.fact.dims(), feed.name);
}

}  // namespace

Decoder::Decoder(const Settings& settings, const Request& request, Inputs captures, Bodies& bodies)
    : network_(settings.network),
      request_(request),
      padding_(settings.tokens.padding),
      captures_(captures),
      bodies_(bodies),
      rows_(request.batch),
      source_(request.source) {
  if (network_.family != Family::Whisper)
    mask_ = request.attention_mask ? request.attention_mask : make_mask();
  for (const Tensor& empty : network_.empty_caches) {
    Shape shape = empty.shape();
    shape[network_.row_axis()] = rows_;
    caches_.emplace_back(empty.type(), shape);
  }
}

Tensor Decoder::start(std::span<const Sequence> prompts) {
  if (network_.family == Family::Gpt) {
    positions_ = make_positions(prompts);
    return keep_caches(run(network_.feeds.size() - 1, prompts), 1);
  }
  const std::vector<Tensor> outputs = run(1, prompts);
  encoded_.resize(outputs.size());
  for (const Feed& feed : network_.feeds[0]) {
    if (feed.kind != Feed::Kind::EncoderOutput) continue;
    encoded_[feed.index] = outputs[feed.index];
    bodies_.reserve(outputs[feed.index].bytes().size() * request_.beams);
  }
  return network_.first_cache > 0 ? keep_caches(outputs, network_.first_cache)
                                  : keep_caches(run(0, prompts), 1);
}

Tensor Decoder::advance(std::span<const Sequence> sequences, std::span<const Choice> choices) {
  std::vector<int64_t> parents;
  for (const Choice& choice : choices) parents.push_back(choice.parent / (request_.rows() / rows_));
  for (Tensor& cache : caches_) cache = take_rows(cache, network_.row_axis(), parents);
  if (rows_ < request_.rows()) give_each_beam_a_row();
  seen_ = sequences[0].size() - 1;
  if (network_.family == Family::Gpt) {
    mask_ = with_column_of_ones(mask_);
    positions_ = Tensor::uninitialized(DataType::Int32, {rows_, 1});
    for (int64_t row = 0; row < rows_; ++row)
      positions_.data<std::int32_t>()[row] = next_positions_[row / request_.beams];
    for (std::int32_t& position : next_positions_) ++position;
  }
  return keep_caches(run(0, sequences), 1);
}

/// It hides padding. An encoder's input may end in that token, and hides it only at the start.
Tensor Decoder::make_mask() const {
  Tensor mask = Tensor::uninitialized(DataType::Int32, source_.shape());
  const std::span<const std::int32_t> tokens = source_.data<std::int32_t>();
  const std::span<std::int32_t> seen = mask.data<std::int32_t>();
  const auto width = static_cast<std::size_t>(source_.shape()[1]);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    const bool has_begun = network_.family == Family::T5 && i % width > 0 && seen[i - 1] != 0;
    seen[i] = tokens[i] != padding_ || has_begun ? 1 : 0;
  }
  return mask;
}

/// Padding takes up no position.
Tensor Decoder::make_positions(std::span<const Sequence> sequences) {
  Tensor positions = Tensor::uninitialized(DataType::Int32, source_.shape());
  auto next = positions.data<std::int32_t>().begin();
  for (const Sequence& sequence : sequences) {
    std::int32_t& count = next_positions_.emplace_back();
    for (const std::int32_t token : sequence) *next++ = token == padding_ ? 0 : count++;
  }
  return positions;
}

Tensor Decoder::take_rows(const Tensor& whole, std::size_t axis,
                          std::span<const int64_t> rows) const {
  Shape shape = whole.shape();
  if (shape.size() <= axis || shape[axis] != rows_)
    invalid("expected a body to give {} rows on axis {}, got {}", rows_, axis, describe(whole));
  const int64_t count = std::ssize(rows);
  bool is_same = count == rows_;
  for (int64_t row = 0; row < count; ++row) is_same &= rows[row] == row;
  if (is_same) return whole;

  shape[axis] = count;
  Tensor taken = Tensor::uninitialized(whole.type(), shape);
  if (taken.size() == 0) return taken;
  const int64_t parts = (axis == 0 ? 1 : shape[0]) * count;
  const int64_t bytes = std::ssize(taken.bytes()) / parts;
  bodies_.workers().share(parts, bytes / 4, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t from = part / count * rows_ + rows[part % count];
      copy_range(whole.bytes().subspan(from * bytes, bytes), &taken.bytes()[part * bytes]);
    }
  });
  return taken;
}

void Decoder::give_each_beam_a_row() {
  std::vector<int64_t> prompts;
  for (int64_t row = 0; row < request_.rows(); ++row) prompts.push_back(row / request_.beams);
  const auto repeat = [&](Tensor& tensor) {
    if (tensor) tensor = take_rows(tensor, 0, prompts);
  };
  if (network_.family == Family::T5) repeat(source_);
  repeat(mask_);
  std::ranges::for_each(encoded_, repeat);
  rows_ = request_.rows();
}

Tensor Decoder::argument(const Feed& feed, std::span<const Sequence> sequences) const {
  switch (feed.kind) {
    case Feed::Kind::NewTokens:
      return tokens_from(sequences, seen_);
    case Feed::Kind::AllTokens:
      return tokens_from(sequences, 0);
    case Feed::Kind::Positions:
      return positions_;
    case Feed::Kind::Mask:
      return mask_;
    case Feed::Kind::Source:
      return source_;
    case Feed::Kind::EncoderOutput:
      return encoded_[feed.index];
    case Feed::Kind::Cache:
      break;
  }
  return caches_[feed.index];
}

std::vector<Tensor> Decoder::run(std::size_t body, std::span<const Sequence> sequences) {
  std::vector<Tensor> arguments;
  for (const Feed& feed : network_.feeds[body])
    expect_suits(arguments.emplace_back(argument(feed, sequences)), feed);
  arguments.insert(arguments.end(), captures_.begin(), captures_.end());
  return bodies_.run(body, arguments);
}

/// Returns the logits.
Tensor Decoder::keep_caches(std::span<const Tensor> outputs, std::size_t first_cache) {
  const Tensor& logits = outputs[0];
  if (logits.shape().size() != 3 || logits.shape()[0] != rows_ || logits.size() == 0)
    invalid("expected logits of [{}, length, vocabulary], got {}", rows_, describe(logits));
  std::size_t bytes = 0;
  caches_.resize(bodies_.output_count(0) - 1);
  for (std::size_t i = 0; i < caches_.size(); ++i) {
    caches_[i] = outputs[first_cache + i];
    bytes += caches_[i].bytes().size() / rows_ * request_.rows();
  }
  if (bytes > reserved_cache_bytes_) {
    bodies_.reserve(bytes - reserved_cache_bytes_);
    reserved_cache_bytes_ = bytes;
  }
  return logits;
}

}  // namespace ferrule::ops::generation
