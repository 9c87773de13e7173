# Programs written for ONNX Runtime, built against the real one and run on ours.

CLIENTS := build/clients
REAL_ORT := $(CLIENTS)/onnxruntime
REAL_HEADERS := $(REAL_ORT)/include/onnxruntime/core/session
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
export CARGO := $(firstword $(shell command -v cargo) $(wildcard $(HOME)/.cargo/bin/cargo))
CHECK_ABI = $(CXX) -std=c++20 -fsyntax-only -Wno-ignored-attributes -I. tests/clients/cpp/abi.cc -isystem
NATIVE_TESTS := tests/clients/test_native.py tests/clients/test_operator_library.py

.PHONY: test-clients test-clients-ci test-clients-tsan native-clients rust-clients go-client \
	test-bystanders

test-clients: native-clients go-client test-bystanders $(EXPORT_VENV)/installed ## Run real ONNX Runtime clients.
	$(EXPORT_VENV)/bin/python -m bench.export_models yolov8n rtdetr-l
	$(BIN)/pytest -q $(NATIVE_TESTS)

test-clients-ci: native-clients test-bystanders ## The quick part of that, without Go.
	$(BIN)/pytest -q $(NATIVE_TESTS) -k 'not test_full'

# Programs that never touch ONNX, under `ferrule exec`.
test-bystanders: configured $(VENV)/test.installed
	@command -v javac > /dev/null || tools/install-packages default-jdk-headless
	@command -v node > /dev/null || tools/install-packages nodejs
	@tools/install-packages musl $(if $(filter x86_64,$(shell uname -m)),libc6-i386)
	$(call compile,$(BUILD),ferrule_cli)
	$(BIN)/pytest -q tests/clients/test_bystanders.py

# TSan must see the Rust clients' own synchronisation, or it takes a tensor that crosses a channel
# for a race. Their other accesses stay unchecked, since Rust's library comes without the checks.
RUST_TSAN := -Zsanitizer=thread -Zexternal-clangrt -Cunsafe-allow-abi-mismatch=sanitizer \
	-Cllvm-args=-tsan-instrument-memory-accesses=0 -Cllvm-args=-tsan-instrument-memintrinsics=0 \
	-Clink-arg=-ltsan

test-clients-tsan: sanitizers-build $(CLIENTS)/cpp $(VENV)/test.installed ## Their DirectML path, under TSan.
	$(call compile,build/tsan,ferrule_python)
	RUSTC_BOOTSTRAP=1 RUSTFLAGS="$(RUST_TSAN)" $(CARGO) build --quiet --release --locked \
		--target host-tuple --target-dir $(CLIENTS)/rust-tsan --manifest-path tests/clients/rust/Cargo.toml
	$(BIN)/pytest -q tests/clients/test_tsan.py

native-clients: configured rust-clients $(CLIENTS)/cpp $(VENV)/test.installed
	$(call compile,$(BUILD),ferrule_cli ferrule_python cuda_double)
	$(CHECK_ABI) $(REAL_HEADERS)

rust-clients: packages
	$(if $(CARGO),,$(error The Rust clients need Rust 1.92 or later: install it with rustup))
	$(CARGO) build --quiet --release --locked --jobs $(JOBS) --target-dir $(CLIENTS)/rust \
		--manifest-path tests/clients/rust/Cargo.toml

# The module brings a newer header than conda-forge has.
go-client: packages
	@command -v go > /dev/null || tools/install-packages golang-go
	cd tests/clients/go && go build -p $(JOBS) -o $(CURDIR)/$(CLIENTS)/go
	$(CHECK_ABI) "$$(cd tests/clients/go && go list -m -f '{{.Dir}}' github.com/yalue/onnxruntime_go)"

$(CLIENTS)/cpp: tests/clients/cpp/client.cc $(REAL_ORT)/installed | packages
	$(CXX) -std=c++17 -isystem $(REAL_HEADERS) $< -o $@ -L$(REAL_ORT)/lib -lonnxruntime \
		-Wl,--enable-new-dtags,-rpath,$(CURDIR)/$(REAL_ORT)/lib

$(REAL_ORT)/installed:
	$(CONDA_CREATE) 'onnxruntime-cpp=1.24.2=*cpu*'
	touch $@
