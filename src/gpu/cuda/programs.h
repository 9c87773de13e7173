#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "gpu/cuda/context.h"
#include "gpu/cuda/images.h"
#include "gpu/driver.h"

namespace ferrule::gpu::cuda {

/// Whether a card of this architecture can run the image, under a driver of this version.
bool can_run(const Image& image, int architecture, int driver_version);

struct LoadedKernel final : Program {
  std::vector<const Image*> images;  ///< Those that the card can run, the best first.
  const Image* image = nullptr;      ///< The one that was loaded. It is set ahead of `function`.
  std::atomic<CUfunc_st*> function = nullptr;
};

/// The kernels that one card can run. Each is a module of its own, loaded when it is first needed,
/// so a model pays only for what it uses. For any number of threads.
class Programs {
 public:
  Programs(std::span<const Image> images, int architecture, int driver_version,
           std::size_t shared_bytes);

  bool has(std::string_view variant) const { return kernels_.contains(variant); }

  /// It is valid until the context closes.
  const LoadedKernel& load(Context& context, std::string_view variant);

 private:
  std::map<std::string_view, LoadedKernel> kernels_;
  std::mutex loading_;
};

}  // namespace ferrule::gpu::cuda
