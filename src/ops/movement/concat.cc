#include "ops/movement/concat.h"

#include <algorithm>

#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

bool is_empty(const Fact* part) { return product(part->dims()) == 0; }

/// The sizes that the result is certain to have, apart from that along the axis. Any part that has
/// elements shows them, and so does the first part if none has.
Dims other_sizes(InputFacts parts) {
  const auto full = std::ranges::find_if(
      parts, [](const Fact* part) { return to_shape(part->dims()) && !is_empty(part); });
  if (full != parts.end()) return (*full)->dims();
  Dims shape = parts[0]->dims();
  for (const Fact* part : parts) {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (!is_empty(part) && shape[i] != part->dims()[i]) shape[i] = Dim::unknown();
    }
  }
  return shape;
}

}  // namespace

DataType Concat::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Any);
}

// An empty part may have any other sizes, as an empty cache with a dummy batch has.
void Concat::infer(InputFacts inputs, OutputFacts outputs) const {
  const std::size_t along = resolve_axis(axis, inputs[0]->rank());
  const auto refuse = [&](const Dims& shape, const Fact* part) {
    invalid("{} and {} cannot be joined along axis {}", to_string(shape), to_string(part->dims()),
            along);
  };
  Dim length = 0;
  for (const Fact* part : inputs) {
    if (part->rank() != inputs[0]->rank()) refuse(inputs[0]->dims(), part);
    length = length + part->dims()[along];
  }
  const Dims model = other_sizes(inputs);
  Dims& shape = outputs[0].shape.emplace(model);
  shape[along] = 1;
  const Dim section = product(shape);
  shape[along] = length;
  if (!section.is_constant() || section == 0) return;  // Any parts make an empty result.
  for (const Fact* part : inputs) {
    if (!part->dims()[along].is_constant() || part->dims()[along] == 0) continue;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (i != along && differs(shape[i], part->dims()[i])) refuse(model, part);
    }
  }
}

void Concat::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Strided whole = Strided::dense(outputs[0].shape());
  const std::size_t along = resolve_axis(axis, whole.rank());
  int64_t start = 0;
  for (const Tensor& input : inputs) {
    if (input.size() == 0) continue;
    const int64_t count = input.shape()[along];
    copy_part(input, Strided::dense(input.shape()), outputs[0], whole.sliced(along, start, count),
              workers);
    start += count;
  }
}

OpPtr make_concat(const Attributes& attributes) {
  return std::make_shared<Concat>(attributes.require<int64_t>("axis"));
}

}  // namespace ferrule::ops
