#pragma once

#include <cstddef>

namespace cuda_double {

/// Memory straight from the system, or null.
char* map_pages(std::size_t bytes);
void unmap_pages(char* start, std::size_t bytes);

}  // namespace cuda_double
