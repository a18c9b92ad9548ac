"""The data structures that the visit kernels read and write: parameters, shopper state, slates and event buffers."""
