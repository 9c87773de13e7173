#pragma once

#include "graph/control.h"
#include "ops/generation/settings.h"

namespace ferrule::ops::generation {

/// Feeds the bodies of one run, and keeps their caches from step to step. Logits are
/// [rows, positions, vocabulary], and their shape has been checked.
class Decoder {
 public:
  Decoder(const Settings& settings, const Request& request, Inputs captures, Bodies& bodies);

  /// The logits that follow the prompts. The beams of a prompt are still alike, and share a row.
  Tensor start(std::span<const Sequence> prompts);

  /// The logits that follow `sequences`, to which `choices` have just been applied.
  Tensor advance(std::span<const Sequence> sequences, std::span<const Choice> choices);

 private:
  Tensor make_mask() const;
  Tensor make_positions(std::span<const Sequence> sequences);
  Tensor take_rows(const Tensor& whole, std::size_t axis, std::span<const int64_t> rows) const;
  void give_each_beam_a_row();
  Tensor argument(const Feed& feed, std::span<const Sequence> sequences) const;
  std::vector<Tensor> run(std::size_t body, std::span<const Sequence> sequences);
  Tensor keep_caches(std::span<const Tensor> outputs, std::size_t first_cache);

  const Network& network_;
  const Request& request_;
  const std::int32_t padding_;
  const Inputs captures_;
  Bodies& bodies_;

  int64_t rows_;
  std::size_t seen_ = 0;  // How many tokens of each sequence the caches hold.
  Tensor source_;
  Tensor mask_;
  Tensor positions_;
  std::vector<std::int32_t> next_positions_;  // For each prompt.
  std::vector<Tensor> encoded_;               // The encoder's outputs that the decoder reads.
  std::vector<Tensor> caches_;
  std::size_t reserved_cache_bytes_ = 0;
};

}  // namespace ferrule::ops::generation
