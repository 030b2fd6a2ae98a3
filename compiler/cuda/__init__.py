"""Running GPU kernels: on hardware through the CUDA driver, or in a simulator."""
