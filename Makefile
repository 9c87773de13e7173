# Every target installs what it needs: Debian's packages and sources with apt, and Python's in .venv.

PYTHON ?= python3
JOBS ?= $(shell nproc 2> /dev/null || getconf _NPROCESSORS_ONLN)
MODELS ?= main
FUZZ_SECONDS ?= 60

BUILD := build/release
WINDOWS := build/windows
VENV := .venv
BIN := $(VENV)/bin

# The benchmarks' packages stay out of .venv, so that no test or check comes to lean on them.
BENCH_VENV := .cache/bench-venv
EXPORT_VENV := .cache/export-venv
SERVE_BENCH_VENV := .cache/serve-bench-venv
MLSERVER_VENV := .cache/mlserver-venv
WITH_FERRULE := PYTHONPATH=$(BUILD)/python $(BENCH_VENV)/bin/python

PACKAGES := g++ cmake ninja-build ccache ca-certificates libprotozero-dev libcli11-dev libfmt-dev \
	nlohmann-json3-dev libstb-dev libutfcpp-dev libxxhash-dev libgtest-dev libgmock-dev dpkg-dev nasm
SOURCES := libjpeg-turbo libpng1.6 zlib libwebp harfbuzz libyaml
MEDIA_PACKAGES := ffmpeg fonts-dejavu-core fonts-noto-core fonts-droid-fallback
CXX_FILES = $(shell find cli examples fuzz include ort python src tests tools trt -name '*.cc' -o -name '*.h')

# These take a build folder first. Where there is flock, two builds of one folder take turns.
in_turn = $(if $(shell command -v flock),flock $(1))
configure = mkdir -p $(1) && $(in_turn) cmake -S . -B $(1) -G Ninja --log-level=WARNING \
	-DFERRULE_TESTS=ON $(2)
compile = $(in_turn) cmake --build $(1) -j $(JOBS) $(if $(2),--target $(2))
run_tests = ctest --test-dir $(1) -j $(JOBS) --verbose --no-tests=error --timeout 1200 $(2)

# $(BUILD) compiles each file alone, so a missing include fails there. The other builds compile files
# in batches, which saves most of their time. So a name that is private to one file must be unique
# in its folder.
BATCHED := -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16
WITH_PYTHON := -DFERRULE_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

# With relative paths, build trees share what they compile alike.
export CCACHE_BASEDIR ?= $(CURDIR)

.NOTPARALLEL:
.PHONY: help demo cli python test test-sanitizers test-models fuzz models bench bench-behaviour \
	bench-gpu bench-serve lint format packages media-packages configured trained sanitizers-build

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: cli ## Find shapes in the sample pictures, from four threads.
	$(BUILD)/ferrule detect demo/shapes.onnx demo/pictures --callers 4 --out build/demo --overwrite

cli: packages ## Build the program, build/release/ferrule.
	$(call configure,$(BUILD))
	$(call compile,$(BUILD),ferrule_cli)

python: configured ## Build the Python package, in build/release/python.
	$(call compile,$(BUILD),ferrule_python)

test: configured media-packages $(VENV)/test.installed ## Run the C++ and Python tests.
	$(call compile,$(BUILD))
	$(call run_tests,$(BUILD))
	$(BIN)/pytest -q

# A worker has no exit status to fail with, so TSan stops at the first race.
test-sanitizers: sanitizers-build media-packages ## Run the C++ tests under TSan, and under ASan with UBSan.
	TSAN_OPTIONS=halt_on_error=1 $(call run_tests,build/tsan,-R '^(runtime|session|vision|ort|vulkan_(faults|parts|session|stress)|cuda_(driver|tensors)|trt|trt_client)$$')
	$(call run_tests,build/asan,-E 'vulkan_kernels_4|cuda_tiles_sm75')

sanitizers-build: packages vulkan-tools $(VENV)/build.installed
	$(call configure,build/tsan,$(TSAN))
	$(call compile,build/tsan,$(THREADED_TESTS))
	$(call configure,build/asan,$(ASAN))
	$(call compile,build/asan)
THREADED_TESTS := runtime_test session_test vision_test ort_test vulkan_test cuda_test \
	device_tensor_test trt_test trt_client ferrule_cli
TSAN := -DFERRULE_SANITIZE=thread -DFERRULE_CLI=ON $(WITH_PYTHON) $(BATCHED)
ASAN := -DFERRULE_SANITIZE=address,undefined -DFERRULE_CLI=OFF $(BATCHED)

test-models: override MODELS := all varied yolov8n-nms
test-models: python models trained $(BENCH_VENV)/installed ## Compare full-size models with ONNX Runtime.
	$(EXPORT_VENV)/bin/python -m bench.export_int8 yolov8n-qdq
	$(EXPORT_VENV)/bin/python -m demo.train_tasks
	$(WITH_FERRULE) -m pytest -q tests/models

fuzz: packages $(VENV)/test.installed ## Fuzz loads and runs for FUZZ_SECONDS.
	@tools/install-packages clang-19 libclang-rt-19-dev llvm-19
	$(call configure,build/fuzz,$(FUZZ))
	$(call compile,build/fuzz,fuzzer)
	$(BIN)/python fuzz/seeds.py build/fuzz/corpus
	build/fuzz/fuzz/fuzzer build/fuzz/corpus fuzz/regressions -artifact_prefix=build/fuzz/ \
		-max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=30 -rss_limit_mb=2048
FUZZ := -DCMAKE_CXX_COMPILER=clang++-19 -DFERRULE_SANITIZE=address,undefined,fuzzer-no-link \
	-DFERRULE_CLI=OFF $(BATCHED)

bench: python media-packages models trained $(BENCH_VENV)/installed bench-serve ## Run every benchmark, beside the peers.
	$(EXPORT_VENV)/bin/python -m bench.export_models yolov8n yolov8n-dynamic resnet50 rtdetr-l minilm vit-b16 varied
	$(EXPORT_VENV)/bin/python -m bench.export_int8 $(MODELS)
	$(WITH_FERRULE) -m bench.latency --models $(MODELS) --chart build/latency.svg
	$(WITH_FERRULE) -m bench.latency --models $(MODELS) --compare fast
	$(WITH_FERRULE) -m bench.latency --models $(MODELS) --compare int8
	$(WITH_FERRULE) -m bench.latency --models varied
	$(WITH_FERRULE) -m bench.operators
	$(WITH_FERRULE) -m bench.rounding
	$(WITH_FERRULE) -m bench.trained
	$(WITH_FERRULE) -m bench.throughput
	$(WITH_FERRULE) -m bench.lengths
	$(WITH_FERRULE) -m bench.startup
	$(WITH_FERRULE) -m bench.plans
	$(WITH_FERRULE) -m bench.isolation
	$(WITH_FERRULE) -m bench.detect
	$(WITH_FERRULE) -m bench.video
	$(WITH_FERRULE) -m bench.video --boxes 300 --rounds 1
	$(WITH_FERRULE) -m bench.overhead
	$(WITH_FERRULE) -m bench.scaling
	$(WITH_FERRULE) -m bench.behaviour

bench-gpu: cli vulkan-tools models $(VENV)/build.installed $(VENV)/disassembly.installed $(BENCH_VENV)/installed ## Count a GPU's steps, bytes and instructions.
	VALIDATE=0 tools/with-lavapipe $(BENCH_VENV)/bin/python -m bench.gpu_counts
	PYTHONPATH=tools $(BIN)/python -m gpu_opinions.main_loops

bench-serve: python cli $(EXPORT_VENV)/installed $(SERVE_BENCH_VENV)/installed $(MLSERVER_VENV)/installed ## `ferrule serve`, beside MLServer.
	$(EXPORT_VENV)/bin/python -m bench.export_models yolov8n
	$(EXPORT_VENV)/bin/python -m bench.export_trained minilm
	PYTHONPATH=$(BUILD)/python $(SERVE_BENCH_VENV)/bin/python -m bench.serve

bench-behaviour: python $(BENCH_VENV)/installed ## Idle CPU, Ctrl-C, memory.
	$(WITH_FERRULE) -m bench.behaviour

models: $(EXPORT_VENV)/installed ## Export MODELS (names, main, extra, all or varied) to .cache/models.
	$(EXPORT_VENV)/bin/python -m bench.export_models $(MODELS)

trained: $(EXPORT_VENV)/installed
	$(EXPORT_VENV)/bin/python -m bench.export_trained

lint: configured $(VENV)/lint.installed $(VENV)/test.installed ## Check format, lint and types.
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(call configure,build/lint,$(WITH_PYTHON) $(BATCHED))
	$(BIN)/python tools/tidy.py build/lint --jobs $(JOBS)

format: $(VENV)/lint.installed ## Format the C++ and the Python.
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

packages:
	@tools/install-packages $(PACKAGES)
	@tools/install-sources $(SOURCES)

media-packages:
	@tools/install-packages $(MEDIA_PACKAGES)

configured: packages $(VENV)/build.installed
	$(call configure,$(BUILD),$(WITH_PYTHON))

%/pyvenv.cfg:
	@tools/install-packages python3-dev python3-venv
	$(PYTHON) -m venv $(@D)

.PRECIOUS: %/pyvenv.cfg

PIP_INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $< && touch $@

$(VENV)/%.installed: tools/requirements-%.txt | $(VENV)/pyvenv.cfg
	$(PIP_INSTALL)

$(BENCH_VENV)/installed: bench/requirements.txt | $(BENCH_VENV)/pyvenv.cfg
	$(PIP_INSTALL)

$(SERVE_BENCH_VENV)/installed: bench/requirements-serve.txt tests/serve/requirements.txt \
		tools/requirements-serve.txt $(BENCH_VENV)/installed
	$(call install_over,$(BENCH_VENV))

$(MLSERVER_VENV)/installed: bench/requirements-mlserver.txt | $(MLSERVER_VENV)/pyvenv.cfg
	$(PIP_INSTALL)

$(EXPORT_VENV)/installed: bench/requirements-export.txt | $(EXPORT_VENV)/pyvenv.cfg
	@tools/install-packages libgl1 libglib2.0-0  # OpenCV, which ultralytics imports, needs these.
	$(PIP_INSTALL)

include $(wildcard make/*.mk)
