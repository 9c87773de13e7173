#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Recurrent layers.
namespace ferrule::ops {

OpPtr make_gru(const Attributes& attributes);
OpPtr make_lstm(const Attributes& attributes);
OpPtr make_rnn(const Attributes& attributes);

}  // namespace ferrule::ops
