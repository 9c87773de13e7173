# The five programs that ferrule was made for, on Linux and under Wine. STARTS says how often each
# starts and exits.

export STARTS ?= 200
WINDOWS_PYTHON ?= 3.12

WINDOWS_VENV := build/windows-venv
WINDOWS_PACKAGES := .cache/windows-python-$(WINDOWS_PYTHON)/packages
WINDOWS_DROP_IN := $(CURDIR)/$(WINDOWS_VENV)/Lib/site-packages/ferrule/lib/ferrule
# Wine's Python cannot write to a file of Linux's, only to a pipe.
PIPED_WINE := bash -o pipefail -c 'wine "$$@" < /dev/null 2>&1 | cat' -

# Takes the workspace's folder in tests/clients, that of the build, what comes before cargo, and its
# further arguments. One `ort` at a time: both put the library beside the program, and if the first
# copies it just as the second links to it, the original is emptied.
cargo_build = for client in ort1 ort2; do $(3) $(CARGO) build --quiet --release --locked --jobs $(JOBS) $(4) \
	--manifest-path tests/clients/$(1)/Cargo.toml --target-dir $(CLIENTS)/$(2) --package $$client || exit; done

.PHONY: test-founding test-windows-python test-windows-clients windows-venv

test-clients: test-founding

# The two builds differ only in `ort`'s own, so they share a folder.
test-founding: native-clients ## Run the founding programs, as their authors do.
	@tools/install-packages libssl-dev pkg-config
	$(call compile,$(BUILD),ferrule_python ferrule_ort_static trt_client)
	$(call cargo_build,rust/linked,rust-linked,ORT_LIB_LOCATION=$(CURDIR)/$(BUILD)/static ORT_STRATEGY=system)
	mkdir -p $(CLIENTS)/static && cp $(CLIENTS)/rust-linked/release/ort[12] $(CLIENTS)/static
	$(call cargo_build,rust/linked,rust-linked,$(BUILD)/ferrule exec --)
	$(BIN)/pytest -q tests/clients/test_founding.py -k linux

# The software GPU is there for the tests that ask for it.
WINDOWS_RUN_PYTHON := VALIDATE=0 PYTHONUTF8=1 FERRULE_PROGRAM=Z:$(WINDOWS_DROP_IN)/ferrule.exe \
	tools/with-wine tools/with-lavapipe env -u FERRULE_SOFTWARE_GPU -u FERRULE_TEST_DEVICES \
	$(PIPED_WINE) $(WINDOWS_VENV)/Scripts/python.exe

test-windows-python: test-windows-clients ## That, and the Python tests, on the wheel under Wine.
	$(MAKE) $(WINDOWS_FFMPEG)
	$(WITH_WINDOWS_FFMPEG) $(WINDOWS_RUN_PYTHON) -m pytest -q -p no:cacheprovider -o pythonpath=.

# The clients are built as on Windows, but for the compilers: with what the wheel has installed.
test-windows-clients: windows-venv windows-build rust-clients $(VENV)/test.installed ## Run the founding programs under Wine.
	@tools/install-packages clang-19 lld-19 libssl-dev pkg-config
	rustup --quiet target add x86_64-pc-windows-gnu
	$(call cargo_build,rust,rust,,--target x86_64-pc-windows-gnu)
	$(call cargo_build,rust/linked,rust-linked, \
		ORT_LIB_LOCATION=$(WINDOWS_DROP_IN)/link ORT_PREFER_DYNAMIC_LINK=1 ORT_STRATEGY=system, \
		--target x86_64-pc-windows-gnu)
	mkdir -p $(CLIENTS)/windows
	x86_64-w64-mingw32-gcc-posix -shared tests/clients/rust/bcryptprimitives.def -o $(CLIENTS)/windows/bcryptprimitives.dll
	x86_64-w64-mingw32-g++-posix -std=c++11 -static -DNV_TENSORRT_MAJOR=7 tests/clients/tensorrt/client.cc \
		-I$(WINDOWS_DROP_IN)/tensorrt/include -L$(WINDOWS_DROP_IN)/tensorrt/lib -lnvinfer -lnvonnxparser \
		-isystem $(WINDOWS)/tests/gpu/cuda/include $(WINDOWS)/nvcuda.dll -o $(CLIENTS)/windows/trt_client.exe
	clang-19 --target=x86_64-pc-windows-msvc -fuse-ld=lld -ffreestanding -nostdlib \
		tests/clients/tensorrt/microsoft_abi.c -I$(WINDOWS_DROP_IN)/tensorrt/include \
		-Wl,/entry:start,/subsystem:console,/opt:ref $(WINDOWS_DROP_IN)/tensorrt/lib/nvinfer.lib \
		$(WINDOWS_DROP_IN)/link/onnxruntime.lib $$(x86_64-w64-mingw32-gcc-posix -print-file-name=libkernel32.a) \
		-o $(CLIENTS)/windows/microsoft_abi.exe
	for folder in windows rust-linked/x86_64-pc-windows-gnu/release; do cp $(WINDOWS)/nvcuda.dll $(CLIENTS)/$$folder; done
	$(WINDOWS_RUN_PYTHON) tests/package/use_wheel.py
	WINEPATH=$(CURDIR)/$(CLIENTS)/windows tools/with-wine $(BIN)/pytest -q tests/clients/test_founding.py -k wine

windows-venv: windows-tools $(WINDOWS_PACKAGES)/downloaded
	rm -rf build/wheels $(WINDOWS_VENV)
	$(MAKE) windows-wheel WHEEL_PYTHONS=$(WINDOWS_PYTHON) CUDA_ARCHITECTURES=80 WHEELS=build/wheels
	tools/with-wine $(PIPED_WINE) .cache/windows-python-$(WINDOWS_PYTHON)/python.exe -m venv $(WINDOWS_VENV)
	tools/with-wine $(PIPED_WINE) $(WINDOWS_VENV)/Scripts/python.exe -m pip install --quiet --no-index --no-compile \
		--disable-pip-version-check --find-links $(WINDOWS_PACKAGES) -r tools/requirements-test.txt build/wheels/*.whl

# pip reads a package's conditions as this system's, so colorama is named.
$(WINDOWS_PACKAGES)/downloaded: tools/requirements-test.txt .cache/windows-python-$(WINDOWS_PYTHON)/installed
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --platform win_amd64 \
		--python-version $(WINDOWS_PYTHON) --only-binary :all: --dest $(@D) -r $< colorama
	touch $@
