"""Just-in-time compilation with numba: kernel decorators, low-level intrinsics and a custom compiler pass."""
