#pragma once

#include <array>
#include <span>

#include "graph/graph.h"

namespace ferrule::passes {

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

/// Whether a constant in a model stands for `exact`. Exporters write six digits or more.
bool is_about(double written, double exact);

/// Whether a few sums, products and powers make `value` one of these polynomials of `x`, in
/// whichever order they come.
bool is_polynomial(const Value* value, const Value* x, std::span<const Cubic> expected);

}  // namespace ferrule::passes
