#include "ops/generation/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/generation/ngrams.h"

namespace ferrule::ops::generation {
namespace {

constexpr float kForbidden = std::numeric_limits<float>::lowest();

/// Tokens outside the vocabulary are passed over.
void forbid_range(std::span<float> scores, int64_t begin, int64_t end) {
  end = std::min<int64_t>(end, std::ssize(scores));
  for (int64_t token = std::max<int64_t>(begin, 0); token < end; ++token)
    scores[token] = kForbidden;
}

void forbid_token(std::span<float> scores, int64_t token) {
  forbid_range(scores, token, token + 1);
}

std::span<const std::int32_t> row_of_mask(const Tensor& mask, int64_t row) {
  if (!mask) return {};
  return mask.data<std::int32_t>().subspan(row * mask.shape().back(), mask.shape().back());
}

void forbid_zeros(std::span<float> scores, std::span<const std::int32_t> mask) {
  for (std::size_t token = 0; token < mask.size(); ++token) {
    if (mask[token] == 0) scores[token] = kForbidden;
  }
}

/// The largest score, and the logarithm of the sum of the exponentials once that is taken off.
std::pair<float, float> split_log_sum_exp(std::span<const float> scores) {
  const float largest = std::ranges::max(scores);
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - largest);
  return {largest, static_cast<float>(std::log(sum))};
}

void penalise_repeats(std::span<float> scores, Sequence tokens, float penalty) {
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= std::ssize(scores)) continue;
    float& score = scores[token];
    score = score < 0 ? score * penalty : score / penalty;
  }
}

/// Timestamps never fall, and come in pairs after the first. The first one is early, and one must
/// come wherever they are together more likely than any other token.
void apply_timestamp_rules(std::span<float> scores, const Sequence& sequence,
                           const Tokens& tokens) {
  constexpr int64_t kLatestFirstTimestamp = 50;
  const int64_t first = tokens.first_timestamp;
  const int64_t all = std::ssize(scores);
  const auto is_timestamp = [&](std::int32_t token) { return token >= first; };
  const bool has_begun = std::any_of(sequence.begin(), sequence.end() - 1, is_timestamp);

  for (const std::int32_t token : {tokens.no_timestamps, tokens.start_of_lm})
    forbid_token(scores, token);
  if (has_begun) {
    for (const std::int32_t token : {tokens.start, tokens.translate, tokens.transcribe})
      forbid_token(scores, token);
  } else {
    forbid_range(scores, first + kLatestFirstTimestamp + 1, all);
  }
  if (!is_timestamp(sequence.back())) {
    const auto latest = std::find_if(sequence.rbegin(), sequence.rend(), is_timestamp);
    if (latest != sequence.rend()) forbid_range(scores, first, int64_t{*latest} + 1);
  } else if (!has_begun || is_timestamp(sequence[sequence.size() - 2])) {
    forbid_range(scores, first, all);
  } else {
    forbid_range(scores, 0, tokens.end);
    forbid_range(scores, first, sequence.back());
  }
  const auto [largest, rest] = split_log_sum_exp(scores.subspan(first));
  if (largest + rest > std::ranges::max(scores.first(first))) forbid_range(scores, 0, first);
}

}  // namespace

void log_softmax(std::span<float> scores) {
  const auto [largest, rest] = split_log_sum_exp(scores);
  for (float& score : scores) score = score - largest - rest;
}

void apply_rules(std::span<float> scores, const Sequence& sequence, int64_t prompt, bool is_first,
                 const Settings& settings, const Request& request) {
  if (request.repetition_penalty != 1)
    penalise_repeats(scores, sequence, request.repetition_penalty);
  for_each_repeating_token(std::span(sequence), settings.unrepeated_ngram,
                           [&](std::int32_t token) { forbid_token(scores, token); });
  forbid_zeros(scores, row_of_mask(request.vocabulary_mask, 0));
  if (is_first) forbid_zeros(scores, row_of_mask(request.prefix_mask, prompt));
  if (std::ssize(sequence) < request.min_length) forbid_token(scores, settings.tokens.end);
  if (request.temperature > 0 && request.temperature != 1) {
    for (float& score : scores) score /= request.temperature;
  }
  const std::span<const std::int32_t> present = row_of_mask(request.presence_mask, prompt);
  for (std::size_t token = 0; token < present.size(); ++token)
    scores[token] -= static_cast<float>(present[token]) * settings.presence_penalty;
  if (request.has_timestamps) apply_timestamp_rules(scores, sequence, settings.tokens);
}

}  // namespace ferrule::ops::generation
