.PHONY: test-docs

test-docs: configured media-packages rust-clients $(VENV)/test.installed ## Run the examples and the docs' code.
	$(call compile,$(BUILD),ferrule_cli ferrule_python examples)
	$(BIN)/pytest -q tests/docs
