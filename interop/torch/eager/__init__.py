"""The kernels that PyTorch calls, one op at a time. Most ops enter in dispatch.py."""
