#pragma once

#include <cstddef>

namespace cuda_double {

/// Memory straight from the system, or null.
char* map_pages(std::size_t bytes);
void unmap_pages(char* start, std::size_t bytes);

/// Whether the child of a fork gets these pages. It does nothing unless they are whole.
void set_inherited(void* start, std::size_t bytes, bool is_inherited);

}  // namespace cuda_double
