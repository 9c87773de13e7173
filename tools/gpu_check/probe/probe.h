#pragma once

#include <nlohmann/json.hpp>

#include <istream>
#include <ostream>

#include "subject.h"

namespace ferrule::probe {

using Json = nlohmann::ordered_json;

/// Median milliseconds: of the card's work without copies to and from it, of the host's part of a
/// run, and of plain copies of the run's inputs and outputs.
Json time_parts(const Subject& subject, double seconds);

/// Times each of the model's products with each tile for the precision, split in several ways.
Json sweep_tiles(const Subject& subject);

/// Reads the sweeps in a results.jsonl, and writes the rows of `gpu::kTileCosts` that fit them.
void fit_costs(std::istream& results, std::ostream& rows);

}  // namespace ferrule::probe
