"""The private parts of PyTorch that the device rests on. Importing this checks for them."""

import functools

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tensorplug.torch needs PyTorch: pip install 'tensorplug[torch]'", name="torch"
    ) from None

_NEEDED = (
    "Tensor.__dlpack_c_exchange_api__",
    "_C._acc.DeviceGuard",
    "_C._acc.PrivateUse1Hooks",
    "_C._dynamo.guards._reinterpret_tensor",
    "_C._ImperativeEngine",
    "_C._dispatch_has_kernel_for_dispatch_key",
    "utils.backend_registration._setup_privateuseone_for_python_backend",
)


def lacking(part: str) -> ImportError:
    return ImportError(
        f"tensorplug.torch needs {part}, which PyTorch {torch.__version__} lacks; "
        "it is tested with PyTorch 2.11 and 2.16"
    )


for _name in _NEEDED:
    try:
        functools.reduce(getattr, _name.split("."), torch)
    except AttributeError:
        raise lacking(f"torch.{_name}") from None
