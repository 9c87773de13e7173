#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Random numbers. No state is kept: a node with a seed gives the same numbers each time it runs.
namespace ferrule::ops {

OpPtr make_bernoulli(const Attributes& attributes);
OpPtr make_multinomial(const Attributes& attributes);
OpPtr make_random_normal(const Attributes& attributes);
OpPtr make_random_normal_like(const Attributes& attributes);
OpPtr make_random_uniform(const Attributes& attributes);
OpPtr make_random_uniform_like(const Attributes& attributes);

}  // namespace ferrule::ops
