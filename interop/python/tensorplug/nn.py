"""The ops of neural networks."""

from tensorplug import _ops

_generated = _ops.public_ops("nn")
globals().update(_generated)
__all__ = list(_generated)
