# The sdist, the wheel and the installed library, and tests that use them from outside the checkout.

PACKAGE_VENV := .cache/package-venv
ACTIONLINT := .cache/actionlint

.PHONY: dist test-install test-package lint-workflow

dist: packages vulkan-compiler $(PACKAGE_VENV)/installed ## Build the sdist and a wheel, in dist.
	$(PACKAGE_VENV)/bin/python -m build

test-install: configured $(VENV)/test.installed ## Link outside projects to the installed library.
	@tools/install-packages pkg-config libjpeg-dev libpng-dev zlib1g-dev
	$(call compile,$(BUILD),ferrule_cli ferrule_shared ferrule_static ferrule_ort_static)
	$(BIN)/pytest -q tests/package/test_install.py

test-package: test-install $(PACKAGE_VENV)/installed ## That, the wheel, pip and add_subdirectory.
	$(BIN)/pytest -q tests/package/test_sources.py

lint-workflow: $(ACTIONLINT)/installed $(PACKAGE_VENV)/installed ## Check the workflow for wheels.
	$(ACTIONLINT)/bin/actionlint .github/workflows/*.yml
	for system in linux macos windows; do \
		$(PACKAGE_VENV)/bin/cibuildwheel --platform $$system --archs auto64 \
			--print-build-identifiers || exit; \
	done

$(PACKAGE_VENV)/installed: tools/requirements-package.txt | $(PACKAGE_VENV)/pyvenv.cfg
	$(PIP_INSTALL)

$(ACTIONLINT)/installed:
	$(CONDA_CREATE) actionlint
	touch $@
