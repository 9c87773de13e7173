# The GPU back end's tools. Debian's are enough. Where there is micromamba, conda-forge's come too:
# its glslang knows cooperative matrices, and its lavapipe has them and is several times as fast.

VULKAN_TOOLS := .cache/vulkan
export FERRULE_KERNEL_CACHE ?= $(CURDIR)/build/kernels

.PHONY: vulkan-compiler vulkan-tools

# Prerequisites are made in order, and the tools must be there before a tree is configured.
configured: $(if $(filter test% lint,$(MAKECMDGOALS)),vulkan-tools,vulkan-compiler)
test-sanitizers: vulkan-tools

vulkan-compiler:
	@tools/install-packages glslang-tools libvulkan-dev

ifneq ($(shell command -v micromamba),)
vulkan-tools: vulkan-compiler $(VULKAN_TOOLS)/installed
else
vulkan-tools: vulkan-compiler
	@tools/install-packages mesa-vulkan-drivers vulkan-validationlayers
endif

$(VULKAN_TOOLS)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels -c conda-forge \
		glslang=16 libvulkan-headers=1.4.341 mesa-lavapipe=26.2 vulkan-validation-layers=1.4.341
	touch $@
