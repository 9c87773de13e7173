# The GPU back end's tools. Debian's are enough. Where there is micromamba, conda-forge's come too:
# its glslang knows cooperative matrices, and its lavapipe has them and is several times as fast.

VULKAN_TOOLS := .cache/vulkan
export FERRULE_KERNEL_CACHE ?= $(CURDIR)/build/kernels

.PHONY: vulkan-compiler vulkan-tools

# The tools must be there before a tree is configured. The demo does without them.
cli: $(if $(filter cli,$(MAKECMDGOALS)),vulkan-compiler)
configured: $(if $(filter test% lint,$(MAKECMDGOALS)),vulkan-tools,vulkan-compiler)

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
