#include "gpu/cuda/programs.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"

namespace ferrule::gpu::cuda {
namespace {

/// Orin, and Thor under its old and new numbers.
bool is_tegra(int architecture) {
  return architecture == 87 || architecture == 101 || architecture == 110;
}

/// A cubin that should suit may still be refused. The next image then has its turn.
CUmod_st* load_module(const Scope& scope, LoadedKernel& kernel) {
  CUmod_st* module = nullptr;
  Result result = Result::Success;
  for (const Image* image : kernel.images) {
    kernel.image = image;
    result = scope.api().cuModuleLoadData(&module, image->data);
    if (result == Result::Success || result == Result::OutOfMemory) break;
  }
  scope.check(scope.api().cuModuleLoadData.name, result);
  scope.keep({Resource::Kind::Module, module});
  return module;
}

}  // namespace

bool can_run(const Image& image, int architecture, int driver_version) {
  if (image.architecture > architecture) return false;
  if (image.kind == Image::Kind::Ptx) return driver_version >= kOldestDriverForPtx;
  if (is_tegra(architecture) || is_tegra(image.architecture)) {
    return image.architecture == architecture;
  }
  return image.architecture / 10 == architecture / 10;
}

Programs::Programs(std::span<const Image> images, int architecture, int driver_version,
                   std::size_t shared_bytes) {
  for (const Image& image : images) {
    if (!can_run(image, architecture, driver_version) || image.shared_bytes > shared_bytes)
      continue;
    std::vector<const Image*>& choices = kernels_[image.variant].images;
    choices.push_back(&image);
    std::ranges::sort(choices, {},
                      [](const Image* each) { return std::pair(each->kind, -each->architecture); });
  }
}

const LoadedKernel& Programs::load(Context& context, std::string_view variant) {
  const auto found = kernels_.find(variant);
  if (found == kernels_.end()) unsupported("{} has no kernel \"{}\"", context.name(), variant);
  LoadedKernel& kernel = found->second;
  if (kernel.function != nullptr) return kernel;

  const Scope scope(context);  // Before the lock, which a forked child may have inherited as held.
  const std::scoped_lock lock(loading_);
  if (kernel.function != nullptr) return kernel;
  const auto where = [&] {
    return format("loading kernel \"{}\" with a driver for CUDA {}", variant,
                  version_name(scope.api().version));
  };
  in_context(where, [&] {
    CUfunc_st* function = nullptr;
    scope.call(&Api::cuModuleGetFunction, &function, load_module(scope, kernel),
               format("ferrule_{}", variant).c_str());
    if (kernel.image->shared_bytes > 0) {
      scope.call(&Api::cuFuncSetAttribute, function, FunctionAttribute::MaxDynamicSharedBytes,
                 static_cast<int>(kernel.image->shared_bytes));
    }
    kernel.function = function;
  });
  return kernel;
}

}  // namespace ferrule::gpu::cuda
