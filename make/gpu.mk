# The GPU back end's tools. Debian's are enough. Where there is micromamba, conda-forge's come too:
# its glslang knows cooperative matrices, and its lavapipe has them and is several times as fast.

VULKAN_TOOLS := .cache/vulkan
export FERRULE_KERNEL_CACHE ?= $(CURDIR)/build/kernels

.PHONY: vulkan-compiler vulkan-tools gpu-bundle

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

CUDA_ARCHITECTURES ?= all
GPU_MODELS ?= yolov8n yolo11n rtdetr-l resnet50 mobilenetv2 vit-b16 minilm
GPU_PROGRAMS := build/gpu-programs
GPU_BUNDLE := build/gpu-check

gpu-bundle: packages vulkan-tools $(VENV)/build.installed $(EXPORT_VENV)/installed ## Prepare build/gpu-check, for tools/gpu-check.
	$(call configure,$(GPU_PROGRAMS),-DFERRULE_CUDA=ON "-DFERRULE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)")
	$(call compile,$(GPU_PROGRAMS),ferrule_cli gpu_test scenarios)
	$(EXPORT_VENV)/bin/python -m bench.export_models $(GPU_MODELS)
	PYTHONPATH=tools $(EXPORT_VENV)/bin/python -m gpu_check.prepare $(GPU_PROGRAMS) $(GPU_BUNDLE) \
		$(GPU_MODELS) shapes
	@du -sh $(GPU_BUNDLE)
