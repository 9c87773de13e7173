#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/fact.h"

// What a node that generates text fixes at load, and what each run asks of it.
namespace ferrule::ops::generation {

enum class Method : std::uint8_t { Beams, Greedy, Sampling };

/// The values of the attribute "model_type".
enum class Family : std::uint8_t { Gpt, T5, Whisper };

/// One input of a body, and what it is given.
struct Feed {
  enum class Kind : std::uint8_t {
    NewTokens,      ///< Those that no body has seen yet.
    AllTokens,      ///< The whole sequence so far.
    Positions,      ///< Of the new tokens.
    Mask,           ///< Over the sequence so far, or over the encoder's input if there is one.
    Source,         ///< The node's first input.
    EncoderOutput,  ///< Its output `index`.
    Cache,          ///< What the step before gave as cache `index`.
  };

  std::string name;
  Kind kind;
  Fact fact;  ///< What the body was built for.
  std::size_t index = 0;
};

/// Body 0 is the decoder, which gives logits and then the caches. A body 1 runs once, before it.
struct Network {
  Family family = Family::Gpt;
  std::vector<std::vector<Feed>> feeds = {};  ///< For each body.

  /// Where the caches start among the outputs of an encoder, which then also gives the first
  /// logits. Zero if it gives neither.
  std::size_t first_cache = 0;

  /// The caches before any step, and without rows. None if an encoder makes the first caches.
  std::vector<Tensor> empty_caches = {};

  std::size_t row_axis() const { return family == Family::Gpt ? 1 : 0; }
};

/// A token that the node does not name is -1.
struct Tokens {
  std::int32_t end;
  std::int32_t padding;
  std::int32_t start;

  // Whisper's.
  std::int32_t translate;
  std::int32_t transcribe;
  std::int32_t start_of_lm;
  std::int32_t no_timestamps;
  std::int32_t first_timestamp;
};

struct Settings {
  Method method;
  Network network;
  Tokens tokens;
  std::int64_t vocabulary;  ///< How many of the logits count. Zero is all.
  std::int64_t unrepeated_ngram;
  bool stops_early;
  float temperature;
  float presence_penalty;
  float top_p;
  std::int64_t least_kept;
  float filter_value;
};

/// The inputs of a run. Those that the node omits are no tensors, or have their defaults.
struct Request {
  Tensor source;
  Tensor attention_mask;
  Tensor decoder_prompt;
  Tensor vocabulary_mask;
  Tensor prefix_mask;
  Tensor presence_mask;
  std::int64_t batch;
  std::int64_t max_length;
  std::int64_t min_length;
  std::int64_t beams;
  std::int64_t returned;
  float length_penalty;
  float repetition_penalty;
  float temperature;
  bool has_timestamps;
  std::uint64_t seed;

  /// There is a row for each beam of each prompt.
  std::int64_t rows() const { return batch * beams; }
};

using Sequence = std::vector<std::int32_t>;

/// How a row goes on: with the sequence of the row `parent`, and then `token`.
struct Choice {
  std::int64_t parent;
  std::int32_t token;
};

}  // namespace ferrule::ops::generation
