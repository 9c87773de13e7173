#include "graph/fact.h"

namespace ferrule {

Fact Fact::of(const Tensor& tensor) { return {tensor.type(), to_dims(tensor.shape()), tensor}; }

std::optional<std::vector<int64_t>> Fact::integers() const {
  if (data) return to_integers(data);
  return contents ? to_shape(*contents) : std::nullopt;
}

std::optional<Dims> Fact::elements() const {
  if (data.type() == DataType::Int64) return to_dims(data.data<int64_t>());
  if (data) return to_dims(to_integers(data));
  return contents;
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  if (tensor.type() == DataType::Int32) {
    const auto values = tensor.data<std::int32_t>();
    return {values.begin(), values.end()};
  }
  const auto values = tensor.data<int64_t>();
  return {values.begin(), values.end()};
}

}  // namespace ferrule
