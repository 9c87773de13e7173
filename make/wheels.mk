# Wheels for other machines than this one. The one for Python 3.12 serves every later Python too.

WHEEL_PYTHONS ?= 3.10 3.11 3.12
WHEELS ?= dist
MANYLINUX := .cache/manylinux

CONDA_CREATE = $(if $(CONDA),,$(error $(@D) comes from conda-forge: install micromamba))rm -rf $(@D) && \
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge

# Takes a Python's version, the build tree, the folder for the wheel, and further arguments.
define build_wheel
CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(WHEEL_ENVIRONMENT) .cache/python-$(1)/bin/python -m pip wheel . \
	--quiet --no-deps --no-build-isolation --wheel-dir $(3) -C build-dir=$(2) \
	-C "cmake.define.FERRULE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)" -C cmake.define.FERRULE_CUDA=ON $(4)

endef

.PHONY: linux-wheel windows-wheel test-linux-wheel

linux-wheel: packages vulkan-tools $(VENV)/build.installed $(MANYLINUX)/installed $(PACKAGE_VENV)/installed \
		$(WHEEL_PYTHONS:%=.cache/python-%/installed) ## Build wheels for glibc 2.17 and later, in dist.
	rm -rf build/linux-wheel/unchecked
	$(foreach version,$(WHEEL_PYTHONS),$(call build_wheel,$(version),build/linux-wheel,build/linux-wheel/unchecked, \
		-C cmake.toolchain-file=cmake/toolchains/manylinux.cmake))
	PATH="$(CURDIR)/$(PACKAGE_VENV)/bin:$$PATH" auditwheel repair --plat manylinux_2_17_x86_64 \
		--wheel-dir $(WHEELS) build/linux-wheel/unchecked/*.whl

test-linux-wheel: .cache/python-3.14/installed ## Install the one for 3.12 there and in 3.14, and use it.
	rm -rf build/linux-wheel/checked
	$(MAKE) linux-wheel WHEEL_PYTHONS=3.12 CUDA_ARCHITECTURES=80 WHEELS=build/linux-wheel/checked
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && cd "$$folder" && for version in 3.12 3.14; do \
		"$(CURDIR)/.cache/python-$$version/bin/python" -m venv $$version && \
		$$version/bin/pip install --quiet --disable-pip-version-check "$(CURDIR)"/build/linux-wheel/checked/*.whl && \
		$$version/bin/python "$(CURDIR)/tests/package/use_wheel.py" || exit; \
	done

windows-wheel: WHEEL_ENVIRONMENT := _PYTHON_HOST_PLATFORM=win-amd64
windows-wheel: windows-compiler vulkan-tools $(WHEEL_PYTHONS:%=.cache/python-%/installed) \
		$(WHEEL_PYTHONS:%=.cache/windows-python-%/installed) ## Cross-build wheels for Windows, in dist.
	$(foreach version,$(WHEEL_PYTHONS),$(call build_wheel,$(version),build/windows-wheel,$(WHEELS), \
		-C cmake.toolchain-file=cmake/toolchains/windows_python.cmake $(WINDOWS_BATCHES:-D%=-C cmake.define.%) \
		-C cmake.define.WINDOWS_PYTHON=$(CURDIR)/.cache/windows-python-$(version)))

$(MANYLINUX)/installed:
	$(CONDA_CREATE) gxx_impl_linux-64=12 sysroot_linux-64=2.17
	touch $@

# The kernels are compiled by .venv's NVRTC, so these need only what the module is built with.
.cache/python-%/installed: tools/requirements-build.txt
	$(CONDA_CREATE) python=$* pip
	$(@D)/bin/python -m pip install --quiet --constraint $< nanobind numpy scikit-build-core
	touch $@

# It brings Microsoft's C runtime too. What conda puts in `lib` is for Linux, and would hide `Lib`.
# `platform` does without _wmi, which ends the process under Wine 8.
.cache/windows-python-%/installed: | $(VENV)/pyvenv.cfg
	export CONDA_OVERRIDE_WIN=10 CONDA_SUBDIR=win-64 && $(CONDA_CREATE) python=$*
	rm -rf $(@D)/lib $(@D)/DLLs/_wmi.pyd
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --platform win_amd64 \
		--python-version $* --only-binary :all: --target $(@D)/numpy-headers numpy
	touch $@
