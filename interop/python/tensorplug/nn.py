"""The functions of neural networks."""

from tensorplug import _ops

# Written in Python, and imported at the first use. Each takes the place of the op that it widens.
_WRITTEN = ("attention", "avg_pool", "conv", "max_pool", "quantize")

_generated = {name: op for name, op in _ops.public_ops("nn").items() if name not in _WRITTEN}
globals().update(_generated)
__all__ = [*_generated, *_WRITTEN]


def __getattr__(name: str) -> object:
    if name not in _WRITTEN:
        raise AttributeError(f"module 'tensorplug.nn' has no attribute {name!r}")
    from tensorplug import _nn

    return globals().setdefault(name, getattr(_nn, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_WRITTEN})
