#pragma once

#include "ops/elements.h"

// Cast from and to strings. No locale has a say.
namespace ferrule::ops {

/// Floats are as `%.8g` writes them, or "NaN", "INF" or "-INF". Bools are "0" and "1".
Tensor numbers_to_text(const Tensor& numbers);

/// Takes decimal numbers, with or without an exponent, and "INF" and "NaN" in any case. Throws for
/// any other text.
void text_to_numbers(const Tensor& text, Tensor& numbers, Narrowing narrowing);

}  // namespace ferrule::ops
