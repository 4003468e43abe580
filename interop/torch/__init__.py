"""Makes every tensorplug device a PyTorch device.

Importing this module registers the device type "tp". "tp" alone is the default device, and
`device(spec)` gives any other.
"""

from . import _registration
from ._devices import device
from ._sharding import pack, shard, unpack
from ._storage import as_tensor

__all__ = ["as_tensor", "device", "pack", "shard", "unpack"]

_registration.register()
