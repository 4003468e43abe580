"""Random tensors, which are functions of a seed."""

from tensorplug import _ops

_generated = _ops.public_ops("random")
globals().update(_generated)
__all__ = list(_generated)
