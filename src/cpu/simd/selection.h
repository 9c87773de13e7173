#pragma once

#include "cpu/simd/operands.h"

// The loops that rank and select elements.
namespace ferrule::cpu::simd {

struct SelectionRoutines {};

}  // namespace ferrule::cpu::simd
