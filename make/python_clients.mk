# Python packages from PyPI, each run on ONNX Runtime and then under `ferrule exec`.

# ONNX Runtime would upload events from every test and benchmark.
export ORT_DISABLE_TELEMETRY := 1

LIGHT_CLIENTS := .cache/clients-light-venv
ALL_CLIENTS := .cache/clients-all-venv
OPTIMUM_CLIENTS := .cache/clients-optimum-venv
python_clients = CLIENTS_PYTHON=$(1)/bin/python $(BIN)/pytest -q tests/clients/python $(2)

# An environment that also sees the packages of another, $(1), and changes none of them.
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
define install_over
$(1)/bin/python -m venv --clear --without-pip $(@D)
$(1)/bin/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/base.pth"
$(PIP_INSTALL)
endef

.PHONY: test-python-clients test-python-clients-ci python-clients-built

test-clients: test-python-clients
test-clients-ci: test-python-clients-ci

test-python-clients: python-clients-built $(ALL_CLIENTS)/installed $(OPTIMUM_CLIENTS)/installed
	$(EXPORT_VENV)/bin/python -m bench.export_trained piper
	$(call python_clients,$(ALL_CLIENTS))

test-python-clients-ci: python-clients-built $(LIGHT_CLIENTS)/installed
	$(call python_clients,$(LIGHT_CLIENTS),-k 'extensions or fastembed or genai or magika or skl2onnx or threads')

python-clients-built: configured $(VENV)/test.installed
	$(call compile,$(BUILD),ferrule_cli ferrule_python)

$(LIGHT_CLIENTS)/installed: tests/clients/python/requirements-light.txt $(VENV)/test.installed
	$(call install_over,$(VENV))

$(ALL_CLIENTS)/installed: tests/clients/python/requirements-all.txt \
		tests/clients/python/requirements-light.txt $(EXPORT_VENV)/installed
	$(call install_over,$(EXPORT_VENV))

$(OPTIMUM_CLIENTS)/installed: tests/clients/python/requirements-optimum.txt \
		tests/decoders/requirements-optimum.txt $(EXPORT_VENV)/installed
	$(call install_over,$(EXPORT_VENV))
