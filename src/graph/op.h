#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/strided.h"
#include "base/workers.h"
#include "graph/fact.h"

namespace ferrule {

/// How many inputs and outputs an operator takes.
struct Arity {
  static constexpr std::size_t kVariadic = SIZE_MAX;

  std::size_t required_inputs = 1;
  std::size_t max_inputs = required_inputs;
  std::size_t max_outputs = 1;
};

/// An operator's inputs. Unless it is variadic there are always `max_inputs` of them, and one that
/// the node omits is Undefined, null and an empty Tensor in turn.
using InputTypes = std::span<const DataType>;
using InputFacts = std::span<const Fact* const>;
using Inputs = std::span<const Tensor>;

/// As many outputs as the node has.
using OutputFacts = std::span<Fact>;
using Outputs = std::span<Tensor>;

/// What an operator means, with its attributes. Immutable, so any number of threads may use it.
/// It knows no device: back ends look at an operator, never the reverse.
class Op {
 public:
  Op() = default;
  Op(const Op&) = default;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  virtual Arity arity() const { return {}; }

  /// The type of output `index`. Throws for input types that the operator does not take.
  virtual DataType output_type(InputTypes inputs, std::size_t /*index*/) const { return inputs[0]; }

  /// The shape rule: sets each output's `shape`, and may set its `contents`. Every input has a
  /// rank, and every output its type.
  ///
  /// It runs at compile time, where sizes and elements may be open, and again when a run binds,
  /// where all sizes are constants and the inputs named by `shape_needs_data` have their data.
  /// There it must give constants, and throw for any shapes that a kernel could not take.
  virtual void infer(InputFacts inputs, OutputFacts outputs) const = 0;

  /// The plain kernel: fills outputs that have the shapes that `infer` gave, not all of them empty.
  /// It serves constant folding and rare types, and is the reference for every tuned kernel.
  /// An output of strings may be given views of the inputs' or the operator's text, or be assigned.
  virtual void compute(Inputs inputs, Outputs outputs, const Workers& workers) const = 0;

  /// Whether the shape rule needs the elements of this input.
  virtual bool shape_needs_data(std::size_t /*input*/) const { return false; }

  /// Whether the output holds nothing but copies of elements of such inputs. The compiler follows
  /// sizes through these operators.
  virtual bool moves(std::size_t /*input*/) const { return false; }

  /// Whether the output depends on shapes alone. `infer` then sets its `contents`.
  virtual bool reads_only_shapes() const { return false; }

  /// Whether output 0 is input 0 with some parts replaced. Its kernels may then find both at one
  /// address, where they write only those parts.
  virtual bool updates_first_input() const { return false; }
};

using OpPtr = std::shared_ptr<const Op>;

/// An operator that makes its outputs itself, on the host: it takes or gives containers, which no
/// other may, or only computing its outputs shows their sizes.
class EagerOp : public Op {
 public:
  /// The outputs have the types that `output_type` gave. `infer` has passed the inputs.
  virtual std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                                  const Workers& workers) const = 0;

  /// It may leave any size or rank open, and need not set a container's shape.
  void infer(InputFacts /*inputs*/, OutputFacts /*outputs*/) const override {}

  /// Whether its outputs may share memory with its inputs or with itself.
  virtual bool shares_memory() const { return true; }

  /// Whether equal inputs may give different outputs. Such a node is never folded.
  virtual bool is_random() const { return false; }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final;
};

/// An operator whose outputs are its first input seen another way. In a run it costs nothing.
class ViewOp : public Op {
 public:
  /// Where output `index` lies, given where input 0 does. The facts are those of a bound run. It
  /// may give none, unless `source` is dense.
  virtual std::optional<Strided> view(const Strided& source, InputFacts inputs,
                                      std::span<const Shape> output_shapes,
                                      std::size_t index) const = 0;

  /// The reverse, for an operator that keeps each element exactly once: where input 0 must lie for
  /// the output to lie at `result`. It may give none.
  virtual std::optional<Strided> reverse_view(const Strided& /*result*/,
                                              const Shape& /*source_shape*/) const {
    return std::nullopt;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final;
  bool shape_needs_data(std::size_t input) const final { return input > 0; }
  bool moves(std::size_t input) const final { return input == 0; }
};

}  // namespace ferrule
