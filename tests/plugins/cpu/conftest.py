import pytest
from threadpoolctl import ThreadpoolController


@pytest.fixture(scope="module", autouse=True)
def _numpy_on_one_thread():
    """NumPy's BLAS threads spin while they wait, which triples some tests' time on a busy machine.

    The device's own OpenBLAS keeps its threads, since they are under test.
    """
    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info() if "numpy" in pool["filepath"]]
    with pools.select(filepath=paths).limit(limits=1):
        yield
