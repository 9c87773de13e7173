# `ferrule serve`, with Triton's clients. They hold ml_dtypes back, so they stay out of .venv.

SERVE_VENV := .cache/serve-venv
SERVE_ULTRALYTICS_VENV := .cache/serve-ultralytics-venv
WINDOWS_SERVE_PACKAGES := .cache/windows-serve-packages
SOAK_SECONDS ?= 600
SERVE_REQUIREMENTS := tests/serve/requirements.txt tools/requirements-serve.txt

.PHONY: test-serve test-serve-ultralytics test-windows-serve soak-serve

test-serve: python cli $(SERVE_VENV)/installed ## Test `ferrule serve` with tritonclient.
	@tools/install-packages curl
	$(SERVE_VENV)/bin/python -m pytest -q tests/serve --ignore tests/serve/test_ultralytics.py

test-clients: test-serve-ultralytics

test-serve-ultralytics: python cli $(SERVE_ULTRALYTICS_VENV)/installed
	$(EXPORT_VENV)/bin/python -m demo.train_tasks
	$(SERVE_ULTRALYTICS_VENV)/bin/python -m pytest -q tests/serve/test_ultralytics.py

# The page's commands and the soak need a POSIX system. Wine 8 ends a send early when the socket is
# full, which Windows never does, and gRPC then aborts. So no test may fill one.
test-windows-serve: windows-venv $(WINDOWS_SERVE_PACKAGES)/downloaded ## The same, under Wine.
	tools/with-wine $(PIPED_WINE) $(WINDOWS_VENV)/Scripts/python.exe -m pip install --quiet --no-index \
		--no-compile --disable-pip-version-check --find-links $(WINDOWS_SERVE_PACKAGES) -r tests/serve/requirements.txt
	$(WINDOWS_RUN_PYTHON) -m pytest -q -p no:cacheprovider -o pythonpath=. tests/serve -k 'not unread_grpc' \
		$(foreach name,manual soak ultralytics,--ignore tests/serve/test_$(name).py)

soak-serve: python cli $(SERVE_VENV)/installed ## Overload `ferrule serve` for SOAK_SECONDS.
	SOAK_SECONDS=$(SOAK_SECONDS) $(SERVE_VENV)/bin/python -m pytest -q -s tests/serve/test_soak.py

$(SERVE_VENV)/installed: $(SERVE_REQUIREMENTS) $(VENV)/test.installed
	$(call install_over,$(VENV))

$(SERVE_ULTRALYTICS_VENV)/installed: $(SERVE_REQUIREMENTS) $(EXPORT_VENV)/installed
	$(call install_over,$(EXPORT_VENV))

# pip reads a package's conditions as this system's, so Windows's own needs are named.
$(WINDOWS_SERVE_PACKAGES)/downloaded: $(SERVE_REQUIREMENTS) | $(VENV)/pyvenv.cfg
	grep -hv -e sys_platform -e '^-r' $^ | $(BIN)/python -m pip download --quiet --disable-pip-version-check \
		--platform win_amd64 --python-version $(WINDOWS_PYTHON) --only-binary :all: --dest $(@D) \
		-r /dev/stdin cffi colorama winloop
	touch $@
