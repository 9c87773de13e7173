# Random models on ferrule and on ONNX Runtime. Without a seed, each run starts from a fresh one.

DIFFERENTIAL_SECONDS ?= 1800
DIFFERENTIAL_SEED ?=

.PHONY: test-differential

test-differential: python $(VENV)/test.installed ## Compare with ONNX Runtime for DIFFERENTIAL_SECONDS.
	PYTHONPATH=$(BUILD)/python $(BIN)/python tests/python/differential.py \
		--seconds $(DIFFERENTIAL_SECONDS) $(if $(DIFFERENTIAL_SEED),--seed $(DIFFERENTIAL_SEED))
