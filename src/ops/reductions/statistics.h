#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Operators that sum up a neighbourhood, a matrix or a batch.
namespace ferrule::ops {

OpPtr make_det(const Attributes& attributes);
OpPtr make_global_lp_pool(const Attributes& attributes);
OpPtr make_log_cum_sum_exp(const Attributes& attributes);
OpPtr make_lrn(const Attributes& attributes);
OpPtr make_mean_variance_normalization(const Attributes& attributes);
OpPtr make_negative_log_likelihood_loss(const Attributes& attributes);
OpPtr make_softmax_cross_entropy_loss(const Attributes& attributes);

}  // namespace ferrule::ops
