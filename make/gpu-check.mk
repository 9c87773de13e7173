# The bundle that checks and times ferrule on a real card. See docs/gpu-check.md.

CUDA_ARCHITECTURES ?= all
GPU_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14
GPU_MODELS ?= $(foreach name,yolov8n yolov8s rtdetr-l resnet50 minilm,$(name) $(name)-b8)

GPU_TREE := build/gpu-programs
GPU_TARGETS := ferrule_cli gpu_test scenarios gpu_probe ferrule_python
GPU_NETWORKS := .cache/gpu-networks
TINY_NETWORKS := $(GPU_NETWORKS)/yolo-tiny.npz $(GPU_NETWORKS)/rtdetr-tiny.npz
FULL_NETWORKS = $(GPU_MODELS:%=$(GPU_NETWORKS)/%.npz)
PREPARE_SOURCES := $(addprefix tools/gpu_check/,prepare.py networks.py)
GPU_CHECK = PYTHONPATH=tools $(1)/bin/python -m gpu_check

.PHONY: gpu-bundle gpu-bundle-parts gpu-costs test-gpu-bundle

# These take the bundle's folder and the build tree; a Python's version.
pack_bundle = rm -rf $(1) && $(call GPU_CHECK,$(VENV)).pack $(1) --tree $(2) \
	--clients $(CLIENTS)/cpp $(CLIENTS)/rust/release/ort1 $(CLIENTS)/rust/release/ort2
define build_for_python
$(call configure,$(GPU_TREE),-DFERRULE_CUDA=ON "-DFERRULE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)" \
	-DFERRULE_PYTHON=ON '-U*Python*' -DPython_EXECUTABLE="$(CURDIR)/.cache/python-$(1)/bin/python")
$(call compile,$(GPU_TREE),$(GPU_TARGETS))

endef

gpu-bundle: gpu-bundle-parts $(FULL_NETWORKS) $(GPU_PYTHONS:%=.cache/python-%/installed) ## Write build/gpu-check, to run on a card.
	$(foreach version,$(GPU_PYTHONS),$(call build_for_python,$(version)))
	$(call pack_bundle,build/gpu-check,$(GPU_TREE)) --networks $(TINY_NETWORKS) $(FULL_NETWORKS)

test-gpu-bundle: configured gpu-bundle-parts ## Rehearse it, on the CUDA double and on lavapipe.
	$(call compile,$(BUILD),$(GPU_TARGETS) cuda_double)
	$(call pack_bundle,build/gpu-rehearsal,$(BUILD)) --networks $(TINY_NETWORKS) --preset 0
	$(BIN)/pytest -q tests/gpu_check

gpu-costs: configured ## Print rows for src/gpu/operators/tile_costs.h from RESULTS, a card's results.jsonl.
	$(if $(RESULTS),,$(error Name the results: make gpu-costs RESULTS=DIR/results.jsonl))
	$(call compile,$(BUILD),gpu_probe)
	@$(BUILD)/tools/gpu_check/probe/gpu_probe fit "$(RESULTS)"

gpu-bundle-parts: packages vulkan-tools $(VENV)/build.installed rust-clients $(CLIENTS)/cpp $(TINY_NETWORKS)
	@tools/install-packages libegl1 libglx0 libopengl0 libxext6

$(TINY_NETWORKS) &: tests/clients/client_models.py $(PREPARE_SOURCES) | $(VENV)/test.installed
	mkdir -p .cache/models && $(BIN)/python $< .cache/models
	$(call GPU_CHECK,$(VENV)).prepare .cache/models/yolo-tiny.onnx $(GPU_NETWORKS)
	$(call GPU_CHECK,$(VENV)).prepare .cache/models/rtdetr-tiny.onnx $(GPU_NETWORKS)

$(GPU_NETWORKS)/%.npz: $(PREPARE_SOURCES) | $(EXPORT_VENV)/installed
	$(EXPORT_VENV)/bin/python -m bench.export_models $*
	$(call GPU_CHECK,$(EXPORT_VENV)).prepare .cache/models/$*.onnx $(GPU_NETWORKS)
