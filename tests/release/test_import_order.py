"""One process holds tensorplug and its peers, which bring their own Abseil, fmt and OpenBLAS."""

import sys

import pytest

from machine import Machine
from paths import BUILD

# Each library works as soon as it is imported, and again when all are there.
SCRIPT = """
import importlib, sys
import numpy as np

a = np.eye(64, dtype=np.float32) + 1

def use(name):
    library = importlib.import_module(name)
    if name == "tensorflow":
        x = library.constant(a)
        values = library.linalg.svd(x @ x, compute_uv=False)
    else:
        xp = library.numpy if name == "jax" else library
        x = xp.asarray(a)
        values = xp.linalg.svdvals(x @ x)
    assert abs(float(values[0]) - 65**2) < 0.1, name
    return x

for name in sys.argv[1:]:
    use(name)
import tensorplug as tp
for name in sys.argv[1:]:
    assert np.array_equal(tp.from_dlpack(use(name)), a), name
try:
    tp.device("parallel(cpu, nonesuch)")  # Its message passes through Abseil and fmt.
except Exception as error:
    print(tp.__file__, error)
"""

# Every order of the peers, with tensorplug in every place, and on both sides of each peer.
ORDERS = [
    "tensorplug torch jax tensorflow",
    "tensorflow jax torch tensorplug",
    pytest.param("torch tensorplug tensorflow jax", marks=pytest.mark.long),
    pytest.param("jax tensorplug torch tensorflow", marks=pytest.mark.long),
    pytest.param("jax tensorflow tensorplug torch", marks=pytest.mark.long),
    pytest.param("tensorflow torch tensorplug jax", marks=pytest.mark.long),
]


@pytest.fixture(params=["build", pytest.param("wheel", marks=pytest.mark.long)])
def site(request):
    """The folder from which to import tensorplug."""
    if request.param == "build":
        return BUILD / "interop" / "python"
    (package,) = request.getfixturevalue("wheel").folder.glob("venv/lib/*/site-packages/tensorplug")
    alone = request.getfixturevalue("tmp_path")
    (alone / "tensorplug").symlink_to(package)
    return alone


@pytest.mark.parametrize("order", ORDERS)
def test_order(site, order, tmp_path):
    output = Machine(tmp_path).run(sys.executable, "-c", SCRIPT, *order.split(), PYTHONPATH=site)
    assert output.startswith(str(site))
    assert "no plugin of kind nonesuch" in output
