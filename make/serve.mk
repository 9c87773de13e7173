# `ferrule serve`, with Triton's clients. They hold ml_dtypes back, so they stay out of .venv.

SERVE_VENV := .cache/serve-venv
SERVE_ULTRALYTICS_VENV := .cache/serve-ultralytics-venv
SOAK_SECONDS ?= 600
SERVE_REQUIREMENTS := tests/serve/requirements.txt tools/requirements-serve.txt

.PHONY: test-serve test-serve-ultralytics soak-serve

test-serve: python cli $(SERVE_VENV)/installed ## Test `ferrule serve` with tritonclient.
	$(SERVE_VENV)/bin/python -m pytest -q tests/serve --ignore tests/serve/test_ultralytics.py

test-clients: test-serve-ultralytics

test-serve-ultralytics: python cli $(SERVE_ULTRALYTICS_VENV)/installed
	$(EXPORT_VENV)/bin/python -m demo.train_tasks
	$(SERVE_ULTRALYTICS_VENV)/bin/python -m pytest -q tests/serve/test_ultralytics.py

soak-serve: python cli $(SERVE_VENV)/installed ## Overload `ferrule serve` for SOAK_SECONDS.
	SOAK_SECONDS=$(SOAK_SECONDS) $(SERVE_VENV)/bin/python -m pytest -q -s tests/serve/test_soak.py

$(SERVE_VENV)/installed: $(SERVE_REQUIREMENTS) $(VENV)/test.installed
	$(call install_over,$(VENV))

$(SERVE_ULTRALYTICS_VENV)/installed: $(SERVE_REQUIREMENTS) $(EXPORT_VENV)/installed
	$(call install_over,$(EXPORT_VENV))
