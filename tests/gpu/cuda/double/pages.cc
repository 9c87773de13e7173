#include "gpu/cuda/double/pages.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace cuda_double {

#if defined(_WIN32)

char* map_pages(std::size_t bytes) {
  return static_cast<char*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void unmap_pages(char* start, std::size_t /*bytes*/) { VirtualFree(start, 0, MEM_RELEASE); }

void set_inherited(void* /*start*/, std::size_t /*bytes*/, bool /*is_inherited*/) {}

#else

char* map_pages(std::size_t bytes) {
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED ? static_cast<char*>(start) : nullptr;
}

void unmap_pages(char* start, std::size_t bytes) { munmap(start, bytes); }

void set_inherited(void* start, std::size_t bytes, bool is_inherited) {
  madvise(start, bytes, is_inherited ? MADV_DOFORK : MADV_DONTFORK);
}

#endif

}  // namespace cuda_double
