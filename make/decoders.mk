# Language models: their benchmark, and SmolLM2 in the programs that people run it with.

DECODERS_VENV := .cache/decoders-venv
OPTIMUM_VENV := .cache/optimum-venv
TRANSFORMERS_JS := .cache/transformers-js
ON_DECODERS := PYTHONPATH=$(BUILD)/python $(DECODERS_VENV)/bin/python

.PHONY: bench-decoders test-decoders

bench: bench-decoders
test-models: test-decoders

bench-decoders: python-clients-built $(DECODERS_VENV)/installed ## Time 4-bit decoders beside the peers.
	$(ON_DECODERS) -m bench.export_decoders
	$(ON_DECODERS) -m bench.decoders

test-decoders: python-clients-built $(DECODERS_VENV)/installed $(OPTIMUM_VENV)/installed \
		$(TRANSFORMERS_JS)/installed
	$(ON_DECODERS) -m bench.export_decoders smollm2-135m
	$(ON_DECODERS) -m pytest -q tests/decoders

$(DECODERS_VENV)/installed: bench/requirements-decoders.txt $(EXPORT_VENV)/installed | packages
	$(call install_over,$(EXPORT_VENV))

$(OPTIMUM_VENV)/installed: tests/decoders/requirements-optimum.txt $(EXPORT_VENV)/installed
	$(call install_over,$(EXPORT_VENV))

$(TRANSFORMERS_JS)/installed:
	@command -v npm > /dev/null || tools/install-packages npm
	npm install --silent --ignore-scripts --prefix $(@D) @huggingface/transformers@4
	touch $@
