#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ferrule/session.h"

// Small models and their inputs. Nothing here needs GoogleTest, so the scenario programs use it
// too.
namespace ferrule::testing {

using Bytes = std::vector<std::byte>;
using Results = std::vector<Tensor>;

/// Seeded floats from -1 to 1.
Tensor noise(Shape shape, unsigned seed);

/// A detector in miniature, with a step for each family of tuned kernels. Its input "x" is
/// [batch, 3, height, width].
Bytes network();
Feeds picture(unsigned seed, std::int64_t height = 8, std::int64_t width = 8,
              std::int64_t batch = 1);

/// Repeats a number many times and takes the largest: tiny inputs and outputs, and `mebibytes` of
/// working memory between them.
Bytes balloon();
Feeds inflate_to(std::int64_t mebibytes);

bool same_results(const Results& a, const Results& b);

}  // namespace ferrule::testing
