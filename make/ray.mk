# ferrule.ray, on a real Ray with two nodes. Ray is large, so it stays out of .venv.

RAY_VENV := .cache/ray-venv

# The tests get a network that has only loopback, in case a release of Ray reaches further.
OFFLINE ?= unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: test-ray

test-ray: python $(RAY_VENV)/installed ## Test ferrule.ray on a local Ray with two nodes.
	@tools/install-packages iproute2
	PYTHONPATH=$(CURDIR)/$(BUILD)/python $(OFFLINE) $(RAY_VENV)/bin/python -m pytest -q tests/ray

$(RAY_VENV)/installed: tests/ray/requirements.txt tools/requirements-serve.txt $(VENV)/test.installed
	$(call install_over,$(VENV))
