#pragma once

#include <set>
#include <string>
#include <vector>

#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {

/// A small seeded model, whose tuned kernels are held against the plain ones.
class Trial : public ModelBuilder {
 public:
  explicit Trial(unsigned seed) : ModelBuilder(20, 9), random(seed), seed_(seed) {}

  /// An input of this value, lying densely.
  std::string feed(const Tensor& value);

  /// A random value that lies in a random order, often with gaps.
  std::string scattered(const Shape& shape, float low = -1, float high = 1);

  std::string weights(const Shape& shape, float size = 1) {
    return constant(random.floats(shape, -size, size));
  }

  /// A random activation, or none.
  std::string activate(const std::string& x);

  /// Makes `value` an output, often as a part of a Concat along `axis`.
  void result(const std::string& value, std::int64_t axis);

  /// Expects the reference's outputs from every instruction set that runs here, and the same bits
  /// from one thread and from three. Adds the names of the kernels that ran to `kernels`.
  void check(std::set<std::string>& kernels, float tolerance = 1e-5F, bool winograd = true) const;

  Random random;

 private:
  unsigned seed_;
  std::vector<Tensor> inputs_;
};

}  // namespace ferrule::testing
