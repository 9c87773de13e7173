# 64-bit Arm Linux, cross-built and run under qemu, and the x86 build on a processor without AVX.

ARM := --toolchain cmake/toolchains/aarch64-linux.cmake -DFERRULE_VULKAN=OFF -DFERRULE_CUDA=OFF \
	-DCMAKE_PROJECT_ferrule_INCLUDE="$(CURDIR)/tests/arm/quick.cmake" $(BATCHED)

.PHONY: test-arm

test-arm: configured $(VENV)/test.installed ## Test under qemu: Arm, and x86 without AVX.
	@tools/install-packages g++-aarch64-linux-gnu qemu-user googletest
	$(call configure,build/arm,$(ARM))
	$(call compile,build/arm,cpu_test ferrule_cli)
	$(call compile,$(BUILD),cpu_test ferrule_cli)
	$(BIN)/pytest -q tests/arm
