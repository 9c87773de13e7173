# ferrule.ray, on a real Ray with two nodes. Ray is large, so it stays out of .venv.

RAY_VENV := .cache/ray-venv

# Ray Serve opens a port on every interface, so the tests get a network that has only loopback.
# Where the system allows no such thing, `make test-ray OFFLINE=` does without.
OFFLINE ?= unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: test-ray

test-ray: python $(RAY_VENV)/installed ## Test ferrule.ray on a local Ray with two nodes.
	@tools/install-packages iproute2
	PYTHONPATH=$(CURDIR)/$(BUILD)/python $(OFFLINE) $(RAY_VENV)/bin/python -m pytest -q tests/ray

$(RAY_VENV)/installed: tests/ray/requirements.txt $(VENV)/test.installed
	$(call install_over,$(VENV))
