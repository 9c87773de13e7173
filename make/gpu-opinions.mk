# Second opinions on the compiled kernels, from tools that share none of the test double's
# assumptions. Neither needs a card, or a build of the library.

OPINIONS := tools/gpu_opinions
RACES_VENV := .cache/races-venv
RADV_RELEASE := 25.0.7
RADV := .cache/radv-$(RADV_RELEASE)
PIPELINE_STATISTICS := build/pipeline_statistics

# What the RADV of Debian 12's backports links to, apart from the libdrm that comes with it.
RADV_PACKAGES := libelf1 libexpat1 libllvm15 libwayland-client0 libx11-xcb1 libxcb-dri3-0 \
	libxcb-present0 libxcb-randr0 libxcb-shm0 libxcb-sync1 libxcb-xfixes0 libxshmfence1

.PHONY: test-ptx-races test-amd-shaders

test-ptx-races: $(VENV)/build.installed $(RACES_VENV)/installed ## Check the CUDA kernels' PTX for races.
	PYTHONPATH=tools $(BIN)/python -m gpu_opinions.ptx_races --jobs $(JOBS) \
		--verifier $(RACES_VENV)/bin/sentryward

test-amd-shaders: vulkan-tools $(RADV)/installed $(PIPELINE_STATISTICS) | $(VENV)/pyvenv.cfg ## Compile the Vulkan kernels for AMD's cards, and fail on spills.
	@tools/install-packages cmake $(RADV_PACKAGES)
	PATH="$(CURDIR)/$(VULKAN_TOOLS)/bin:$$PATH" PYTHONPATH=tools $(BIN)/python \
		-m gpu_opinions.amd_shaders --jobs $(JOBS) --radv $(RADV) --program $(PIPELINE_STATISTICS)

$(RACES_VENV)/installed: $(OPINIONS)/requirements.txt | $(RACES_VENV)/pyvenv.cfg
	$(PIP_INSTALL)

$(RADV)/installed:
	$(OPINIONS)/fetch-radv $(RADV) $(RADV_RELEASE)
	touch $@

$(PIPELINE_STATISTICS): $(OPINIONS)/pipeline_statistics.cc | vulkan-compiler
	@tools/install-packages g++
	mkdir -p $(@D) && $(CXX) -std=c++20 -Wall $< -o $@ -lvulkan
