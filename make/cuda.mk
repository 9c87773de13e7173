# NVRTC, which compiles the CUDA kernels, is one of the packages in .venv.
test-sanitizers: $(VENV)/build.installed
