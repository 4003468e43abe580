"""The fixture that the tests of the PyTorch device share."""

import pytest

import tensorplug.torch


@pytest.fixture(params=["cpu", "copyonly"])
def where(request):
    """The torch.device of a strided device, and of one with only the three required hooks."""
    spec = request.getfixturevalue("copyonly") if request.param == "copyonly" else request.param
    return tensorplug.torch.device(spec)
