"""On a device without the dtypes of 64 bits, PyTorch still reports them."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

import tensorplug as tp
import tensorplug.torch

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:tensorplug cannot compile")]

X = torch.tensor([[3.0, -1, 4], [1, 5, -9]])


@pytest.fixture
def on(chip):
    return tensorplug.torch.device(chip)


def written(x):
    steps = torch.zeros(4, 3, dtype=torch.int64, device=x.device)
    steps[1:3] = x.long()
    steps.t()[0] += 2
    steps[torch.tensor([3], device=x.device)] = -1
    return steps


PROGRAMS = {
    "argmax": lambda x: x.argmax(1),
    "max": lambda x: tuple(x.int().max(1)),
    "sort": lambda x: tuple(x.sort()),
    "arange": lambda x: torch.arange(4, device=x.device) * 2,
    "int32 stays": lambda x: (
        x.int() + 1,
        x.int() * x.long()[0, 0],
        x.int().sum(dtype=torch.int32),
    ),
    "promotion": lambda x: (x.int() + x.long(), (x > 0) + 1, x.long() * x, x.int().sum()),
    "float64": lambda x: (x.double() * x, x.sum(dtype=torch.float64), x.double().argmin()),
    "gather": lambda x: x.gather(1, x.argsort(1)),
    "mask": lambda x: (x[x > 0], x.int()[x > 0], x.int().nonzero()),
    "unique": lambda x: x.int().abs().unique(return_counts=True),
    "unique of floats": lambda x: x.unique_consecutive(return_inverse=True, return_counts=True),
    "linspace to a tensor": lambda x: torch.linspace(
        4.3, x.new_tensor(-3), 50, dtype=torch.int64, device=x.device
    ),
    "searchsorted": lambda x: [
        torch.searchsorted(x[0].sort()[0], x[1], out_int32=small) for small in (False, True)
    ],
    "loss": lambda x: torch.nn.functional.cross_entropy(x, x.argmin(1)),
    "one_hot": lambda x: torch.nn.functional.one_hot(x.argmax(1), 3),
    "cat": lambda x: torch.cat([x.int(), x.long()]),
    "writes": written,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_have_pytorchs_dtypes(name, on):
    for _ in range(2):  # The second call knows what the first found out.
        assert_close(PROGRAMS[name](X.to(on)), PROGRAMS[name](X), check_device=False)


def test_compiled_results_have_pytorchs_dtypes(on):
    def run(x, steps):
        steps += 1
        names = "argmax", "max", "int32 stays", "promotion", "float64", "loss", "writes"
        return [PROGRAMS[name](x) for name in names], steps.cpu()

    steps = torch.arange(3, device=on)
    found = torch.compile(run, backend="tensorplug", fullgraph=True)(X.to(on), steps)
    assert_close(found, run(X, torch.arange(3)), check_device=False)
    assert (steps.dtype, steps.tolist()) == (torch.int64, [1, 2, 3])


def test_storages_have_pytorchs_bytes(on):
    state = {"steps": torch.tensor([[1, -2], [3, 4]]), "x": X, "mask": X > 0, "wide": X.double()}
    moved = {name: t.to(on) for name, t in state.items()}
    moved["row"], state["row"] = moved["steps"][1], state["steps"][1]
    file = io.BytesIO()
    torch.save(moved, file)
    for place in (None, "cpu"):
        file.seek(0)
        assert_close(torch.load(file, map_location=place), state, check_device=False)
    assert_close(copy.deepcopy(moved), state, check_device=False)
    for each in (moved, state):
        each["steps"].view(torch.int32)[0, 0] = 9
        each["x"].clone().view(torch.int32)[0] += 1
    assert_close(moved["steps"].view(torch.int32).cpu(), state["steps"].view(torch.int32))
    assert moved["steps"].resize_(6)[:4].tolist() == [9, -2, 3, 4]


def test_our_tensor_shares_the_narrow_elements(on):
    t = torch.arange(3, device=on)
    x = tp.asarray(t)
    x[0] = 7
    assert (x.dtype, t.tolist()) == (tp.int32, [7, 1, 2])


@pytest.mark.parametrize(
    "make",
    [
        lambda on: torch.tensor([2**31]).to(on),
        lambda on: torch.tensor([2**31], device=on),
        lambda on: torch.full((2,), 2**40, device=on),
        lambda on: torch.arange(3, device=on) + 2**32,
        lambda on: torch.tensor([3e9], device=on).long(),
        lambda on: torch.compile(lambda t: t + 2**32, backend="tensorplug")(torch.arange(3).to(on)),
    ],
)
def test_what_does_not_fit_is_an_error(make, on):
    with pytest.raises((RuntimeError, OverflowError), match=r"does not fit|overflow"):
        make(on)


def test_a_seed_gives_the_same_values_as_on_the_cpu_device(on):
    def draw(on):
        torch.manual_seed(3)
        ones = torch.ones(50, device=on)
        dropped = torch.compile(torch.nn.Dropout(), backend="tensorplug")(ones)
        others = torch.randperm(50, device=on), torch.randint(-5, 9, (50,), device=on)
        return torch.rand(50, device=on), torch.nn.Dropout()(ones), dropped, *others

    assert_close(draw(on), draw(tensorplug.torch.device("cpu")), check_device=False, atol=0, rtol=0)
