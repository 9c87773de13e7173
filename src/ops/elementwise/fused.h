#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/program.h"
#include "graph/graph.h"

namespace ferrule::ops {

/// Several element-wise operators as one. Its inputs broadcast, to at least `least_rank` axes.
class FusedElementwise final : public Op {
 public:
  FusedElementwise(Program program, std::size_t least_rank)
      : program(std::move(program)), least_rank(least_rank) {}

  std::string_view name() const override { return "FusedElementwise"; }
  Arity arity() const override { return {program.inputs.size()}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const Program program;
  const std::size_t least_rank;
};

/// Runs a program with the plain kernels, an instruction at a time.
void compute_plainly(const Program& program, Inputs inputs, Tensor& y);

/// A program, and the values that are its inputs.
struct Translation {
  Program program;
  std::vector<Value*> inputs;
};

/// The program that gives the output of the last of some element-wise nodes, which are in order.
/// Constants of one element become its constants, and `first` its first input. None if a node is
/// not element-wise or has a rare type, or past a program's limits.
std::optional<Translation> translate(std::span<const Node* const> nodes, Value* first = nullptr);

/// The same for one node, which may be a FusedElementwise.
std::optional<Translation> translate(const Node& node);

double number_in(const Program::Constant& constant);

/// What the GPUs' kernels have room for.
inline constexpr std::size_t kMaxGpuInputs = 4;
inline constexpr std::size_t kMaxGpuSlots = 12;
inline constexpr std::size_t kMaxGpuInstructions = 14;

/// Whether the GPUs' kernel for floats has all of its functions and types, and room for it.
bool suits_gpus(const Program& program);

/// The same for their kernel for integers.
bool suits_gpus_in_integers(const Program& program);

}  // namespace ferrule::ops
