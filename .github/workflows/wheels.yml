# Builds the sdist, and builds and tests wheels, with the settings in pyproject.toml. It publishes
# nothing. It has NOT RUN YET: `make lint-workflow` is its only check so far.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install -r tools/requirements-package.txt
      - run: python -m build --sdist
      - run: python -m twine check --strict dist/*
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-15]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install -r tools/requirements-package.txt

      # The releases of make/gpu.mk. The manylinux image's own are too old for cooperative matrices.
      - name: Install glslang and Vulkan's headers
        id: vulkan
        if: runner.os != 'macOS'
        uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: vulkan
          create-args: --channel conda-forge glslang=16 libvulkan-headers=1.4.341
          init-shell: none

      - run: python -m cibuildwheel --output-dir wheelhouse
        env:
          VULKAN_SDK: ${{ steps.vulkan.outputs.environment-path }}${{ runner.os == 'Windows' && '/Library' || '' }}
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
