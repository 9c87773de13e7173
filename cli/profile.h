#pragma once

#include "ferrule/session.h"
#include "results.h"
#include "timing.h"

namespace ferrule::cli {

/// Times each step, over several runs on the calling thread.
Profile measure_profile(const Session& session, const Feeds& feeds, const Budget& budget);

void print_profile(const Profile& profile);

}  // namespace ferrule::cli
