#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/random/generator.h"

namespace ferrule::ops {

/// An operator that draws random numbers. It keeps no state: a run gives it a generator.
class RandomOp : public EagerOp {
 public:
  explicit RandomOp(std::optional<std::uint64_t> seed) : seed(seed) {}

  /// As `run`, with the numbers of `random`.
  virtual std::vector<Tensor> draw(Inputs inputs, std::size_t outputs, Generator& random,
                                   const Workers& workers) const = 0;

  /// Draws as the first turn of a session's first run does.
  std::vector<Tensor> run(Inputs inputs, std::size_t outputs, const Workers& workers) const final;
  bool is_random() const final { return true; }

  const std::optional<std::uint64_t> seed;
};

/// The generators of one run. They follow from the seeds and the run's number alone, so runs share
/// nothing. For one thread at a time.
class Draws {
 public:
  /// `seed` serves the operators that have none.
  Draws(std::optional<std::uint64_t> seed, std::uint64_t run) : seed_(seed), run_(run) {}

  /// For an operator's next turn: in a Loop it has many.
  Generator next(const RandomOp& op);

 private:
  std::optional<std::uint64_t> seed_;
  std::uint64_t run_;
  std::map<const RandomOp*, std::uint64_t> turns_;
  std::uint64_t unseeded_turns_ = 0;
};

/// (x, ratio?, training_mode?) to (y, mask?). Outside training it is an Identity with a mask of
/// ones.
class Dropout final : public RandomOp {
 public:
  using RandomOp::RandomOp;

  std::string_view name() const override { return "Dropout"; }
  Arity arity() const override { return {1, 3, 2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  std::vector<Tensor> draw(Inputs inputs, std::size_t outputs, Generator& random,
                           const Workers& workers) const override;
};

OpPtr make_bernoulli(const Attributes& attributes);
OpPtr make_dropout(const Attributes& attributes);
OpPtr make_multinomial(const Attributes& attributes);
OpPtr make_random_normal(const Attributes& attributes);
OpPtr make_random_normal_like(const Attributes& attributes);
OpPtr make_random_uniform(const Attributes& attributes);
OpPtr make_random_uniform_like(const Attributes& attributes);

}  // namespace ferrule::ops
