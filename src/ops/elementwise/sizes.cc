// Follows symbolic sizes through the arithmetic that models do on shapes.
#include <algorithm>
#include <utility>

#include "base/row_walk.h"
#include "graph/contents.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/elementwise/elementwise.h"

namespace ferrule::ops {
namespace {

/// For a small output that depends on symbolic sizes: the elements of each input, broadcast to the
/// output's shape. Otherwise none, since constants are folded by the kernel.
std::vector<Dims> symbolic_operands(InputFacts inputs, const Fact& output) {
  if (std::ranges::none_of(inputs, [](const Fact* input) { return input->contents.has_value(); }))
    return {};
  const std::optional<Shape> shape = to_shape(output.dims());
  if (!shape || element_count(*shape) > kMaxContents || is_float(output.type)) return {};
  std::vector<Dims> operands;
  for (const Fact* input : inputs) {
    const std::optional<Shape> own = to_shape(input->dims());
    if (!own || is_float(input->type) || !(input->data || input->contents)) return {};
    const Dims elements = input->contents ? *input->contents : to_dims(widen<int64_t>(input->data));
    const RowWalk walk({Strided::dense(*shape), Strided::dense(*own).broadcast(*shape)});
    Dims& operand = operands.emplace_back();
    walk.for_each([&](RowWalk::Offsets offsets) {
      for (int64_t i = 0; i < walk.length(); ++i)
        operand.push_back(elements[offsets[1] + (i * walk.step(1))]);
    });
  }
  return operands;
}

Dim combine_sizes(Function function, const Dim& a, const Dim& b) {
  // Beyond these the kernel may wrap around in int32, which a Dim does not.
  const auto fits = [](const Dim& size) {
    return !size.is_constant() || std::in_range<std::int32_t>(size.value());
  };
  if (!fits(a) || !fits(b)) return Dim::unknown();
  const bool divides_size =
      b.is_constant() && b.value() > 0 && (a.is_constant() ? a.value() >= 0 : a.is_size());
  Dim result = Dim::unknown();
  if (function == Function::Add) result = a + b;
  if (function == Function::Sub) result = a - b;
  if (function == Function::Mul) result = a * b;
  if (function == Function::Div && divides_size) result = floor_divide(a, b.value());
  return fits(result) ? result : Dim::unknown();
}

/// 1, 0 or unknown.
Dim are_equal(const Dim& a, const Dim& b) {
  const auto is_negative = [](const Dim& size) { return size.is_constant() && size.value() < 0; };
  if (a == b) return 1;
  const bool unequal =
      differs(a, b) || (a.is_size() && is_negative(b)) || (is_negative(a) && b.is_size());
  return unequal ? Dim(0) : Dim::unknown();
}

}  // namespace

void follow_sizes(Function function, InputFacts inputs, Fact& output) {
  const bool is_arithmetic = function >= Function::Add && function <= Function::Div;
  const bool picks_sizes = function == Function::Where &&
                           (output.type == DataType::Int64 || output.type == DataType::Int32);
  if (!is_arithmetic && !picks_sizes && function != Function::Equal) return;
  const std::vector<Dims> operands = symbolic_operands(inputs, output);
  if (operands.empty()) return;
  Dims sizes = operands[0];
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (is_arithmetic) {
      sizes[i] = combine_sizes(function, sizes[i], operands[1][i]);
    } else if (!picks_sizes) {
      sizes[i] = are_equal(sizes[i], operands[1][i]);
    } else if (sizes[i].is_constant()) {
      sizes[i] = operands[sizes[i] == 0 ? 2 : 1][i];
    }
  }
  // Bools that are all constants would be taken for integers.
  const std::optional<Shape> answers = function == Function::Equal ? to_shape(sizes) : std::nullopt;
  if (answers) {
    output.data = Tensor::uninitialized(DataType::Bool, bound_shape(output));
    store<int64_t>(*answers, output.data);
  } else {
    output.contents = std::move(sizes);
  }
}

}  // namespace ferrule::ops
