#include "ops/concat.h"

#include "ops/rules.h"

namespace ferrule::ops {

DataType Concat::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Any);
}

void Concat::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  const std::size_t along = resolve_axis(axis, shape.size());
  for (const Fact* input : inputs.subspan(1)) {
    const Dims& part = input->dims();
    bool fits = part.size() == shape.size();
    for (std::size_t i = 0; fits && i < shape.size(); ++i) {
      fits = i == along || !differs(shape[i], part[i]);
      shape[i] = i == along ? shape[i] + part[i] : merge(shape[i], part[i]);
    }
    if (!fits)
      invalid("{} and {} cannot be joined along axis {}", to_string(inputs[0]->dims()),
              to_string(part), along);
  }
}

void Concat::compute(Inputs inputs, Outputs outputs) const {
  const Strided whole = Strided::dense(outputs[0].shape());
  const std::size_t along = resolve_axis(axis, whole.rank());
  int64_t start = 0;
  for (const Tensor& input : inputs) {
    const int64_t count = input.shape()[along];
    copy_strided(element_size(input.type()), input.bytes().data(), Strided::dense(input.shape()),
                 outputs[0].bytes().data(), whole.sliced(along, start, count));
    start += count;
  }
}

OpPtr make_concat(const Attributes& attributes) {
  return std::make_shared<Concat>(attributes.require<int64_t>("axis"));
}

}  // namespace ferrule::ops
