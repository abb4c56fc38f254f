"""The numpy backend: the fallback, and the readable specification of the kernels."""
