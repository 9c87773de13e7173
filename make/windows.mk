# Windows: built with MinGW, and tested under Wine.

WINDOWS_NAME := ferrule-windows-x64
# Each folder is one batch: nearly half of this compiler's time goes on headers.
WINDOWS_BATCHES := -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
CROSS_WINDOWS := --toolchain cmake/toolchains/windows.cmake --no-warn-unused-cli -DFERRULE_CUDA=ON \
	$(WINDOWS_BATCHES)
WINDOWS_FFMPEG := .cache/windows-ffmpeg/ffmpeg.exe
WITH_WINDOWS_FFMPEG := FERRULE_FFMPEG=Z:$(CURDIR)/$(WINDOWS_FFMPEG)

# Takes the CUDA architectures, and the targets.
define zip_for_windows
$(call configure,$(WINDOWS),$(CROSS_WINDOWS) "-DFERRULE_CUDA_ARCHITECTURES=$(1)")
$(call compile,$(WINDOWS),$(2))
rm -rf $(WINDOWS)/$(WINDOWS_NAME)
cmake --install $(WINDOWS) --strip --prefix $(WINDOWS)/$(WINDOWS_NAME) > /dev/null
cd $(WINDOWS) && cmake -E tar cf $(WINDOWS_NAME).zip --format=zip $(WINDOWS_NAME)
endef

.PHONY: windows test-windows bench-windows windows-compiler windows-tools windows-build

windows: windows-compiler ## Cross-build dist/ferrule-windows-x64.zip.
	$(call zip_for_windows,$(CUDA_ARCHITECTURES),ferrule_cli ferrule_shared ferrule_static ferrule_ort_static)
	mkdir -p dist && cp $(WINDOWS)/$(WINDOWS_NAME).zip dist

# The validation layer would see the same calls as it does in `make test`.
test-windows: windows-build $(WINDOWS_FFMPEG) ## Run the C++ tests of the Windows build, under Wine.
	$(WITH_WINDOWS_FFMPEG) VALIDATE=0 tools/with-wine $(call run_tests,$(WINDOWS))

bench-windows: cli windows-build $(BENCH_VENV)/installed $(EXPORT_VENV)/installed ## Time YOLOv8n under Wine and on Linux.
	$(EXPORT_VENV)/bin/python -m bench.export_models yolov8n
	tools/with-wine $(BENCH_VENV)/bin/python -m bench.windows

windows-build: windows-tools
	$(call zip_for_windows,80)

windows-compiler: packages vulkan-compiler $(VENV)/build.installed
	@tools/install-packages g++-mingw-w64-x86-64-posix googletest llvm-19

# Without the preloader, one start in some thousands fails: Linux puts the heap at random, and may
# put it on a page that Windows has at a fixed address.
windows-tools: windows-compiler vulkan-tools
	@tools/install-packages wine wine64 wine64-preloader xvfb libvulkan1

# For the tests alone. imageio's wheel has it as one file.
$(WINDOWS_FFMPEG): | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --platform win_amd64 \
		--only-binary :all: --no-deps --upgrade --target $(@D) 'imageio-ffmpeg==0.8.*'
	mv $(@D)/imageio_ffmpeg/binaries/ffmpeg*.exe $@
