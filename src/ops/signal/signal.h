#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Fourier transforms, and the windows and filters that go with them.
namespace ferrule::ops {

OpPtr make_blackman_window(const Attributes& attributes);
OpPtr make_dft(const Attributes& attributes);
OpPtr make_hamming_window(const Attributes& attributes);
OpPtr make_hann_window(const Attributes& attributes);
OpPtr make_mel_weight_matrix(const Attributes& attributes);
OpPtr make_stft(const Attributes& attributes);

}  // namespace ferrule::ops
