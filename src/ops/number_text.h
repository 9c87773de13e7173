#pragma once

#include "ops/elements.h"

// Cast from and to strings. No locale has a say.
namespace ferrule::ops {

/// Floats have no exponent and the fewest digits that read back the same, as float32 if they are
/// narrower; or they are "NaN", "INF" or "-INF". Bools are "0" and "1".
Tensor numbers_to_text(const Tensor& numbers);

/// Takes decimal numbers, with or without an exponent, and "INF" and "NaN" in any case. Throws for
/// any other text.
void text_to_numbers(const Tensor& text, Tensor& numbers, Narrowing narrowing);

}  // namespace ferrule::ops
