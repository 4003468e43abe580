"""Mends what PyTorch and other libraries assume of a device, and do not let Python provide.

That is an allocator, pinned memory, generators, and a guard that knows of several devices. Each
replacement leaves the other device types as they were.
"""
