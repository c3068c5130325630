"""What `install()` switches on. A child process loads this package by its path, without torch."""

CPU_VARIABLE = "VOXELOPS_COMPAT_CPU"
"""Set to 1, it tells child processes that CUDA means the CPU."""
