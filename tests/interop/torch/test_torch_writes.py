"""A write to a part of a tensor on "tp" touches only that part, also beside other threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import tensorplug.torch

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:.*(in beta|is deprecated)")]


def put(x, key, value):
    x[key] = value


def values(x, *shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel(), device=x.device).reshape(shape)


def columns(i):
    return i.expand(2, 3, 4).transpose(1, 2)


# Each takes a tensor of shape (16, 64, 128), and four indices below 16 of which two are equal.
WRITES = {
    "a number": lambda x, i: put(x, i, 0.0),
    "int32": lambda x, i: put(x, (slice(None), i.int()), values(x, 128)),
    "indices on the CPU": lambda x, i: put(x, (i.cpu(), slice(None), -i.cpu()), 2.0),
    "a transposed view": lambda x, i: put(x[1:].mT, (slice(None), i, -i), values(x, 15, 1)),
    "from itself": lambda x, i: put(x, i[:2], x[1:3].clone()),
    "accumulate": lambda x, i: x.index_put_((i, i[:, None] - 9), values(x, 4, 1, 128), True),
    "accumulate apart": lambda x, i: torch.ops.aten.index_put_(
        x, [i, None, i], values(x, 64), True
    ),
    "accumulate a number": lambda x, i: torch.ops.aten.index_put_(
        x, [None, i], torch.tensor(2.0), True
    ),
    "put_": lambda x, i: x.put_(i - 3, values(x, 2, 2), True),
    "index_copy_": lambda x, i: x.index_copy_(-2, i[:2], -x[:, :2]),
    "index_fill_": lambda x, i: x.index_fill_(2, -i, 7),
    "index_fill_ a tensor": lambda x, i: x.index_fill_(0, i[0], values(x)),
    "index_add_": lambda x, i: x.index_add_(1, i.int(), values(x, 16, 4, 128), alpha=-2),
    "index_reduce_": lambda x, i: x.index_reduce_(
        2, i, values(x, 16, 64, 4), "mean", include_self=False
    ),
    "scatter_": lambda x, i: x.scatter_(1, columns(i)[:, :3], values(x, 3, 4, 5)),
    "scatter_ a number": lambda x, i: x.scatter_(0, columns(i), 3, reduce="multiply"),
    "scatter_add_": lambda x, i: x.scatter_add_(1, columns(i), values(x, 2, 4, 3)),
    "scatter_reduce_": lambda x, i: x.scatter_reduce_(
        -2, columns(i), values(x, 2, 4, 3), "amin", include_self=False
    ),
}
INDEX = torch.tensor([5, 2, 11, 5])


@pytest.mark.parametrize("name", WRITES)
def test_an_indexed_write_to_a_large_tensor(where, name):
    theirs = values(INDEX, 16, 64, 128)
    ours = theirs.to(where)
    block, _ = tensorplug.torch._storage.locate(ours)
    elements = block.tensor
    with pytest.raises((IndexError, RuntimeError)):
        WRITES[name](ours, INDEX.to(where) * 10**5)
    assert_close(ours.cpu(), theirs)
    WRITES[name](ours, INDEX.to(where))
    WRITES[name](theirs, INDEX)
    assert_close(ours.cpu(), theirs)
    assert block.tensor is elements  # A write to all would have replaced them.


@pytest.mark.parametrize("name", ["index_copy_", "index_add_", "scatter_", "scatter_add_"])
def test_a_negative_index_is_refused_where_pytorch_refuses_it(where, name):
    with pytest.raises((IndexError, RuntimeError)):
        WRITES[name](torch.zeros(16, 64, 128, device=where), -INDEX.to(where))


@pytest.fixture
def many_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def on_four_threads(function):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(function, range(4)))


@pytest.mark.threads
def test_threads_fill_the_rows_of_a_tensor_that_has_no_memory_yet(where, many_switches):
    for _ in range(10):
        x = torch.empty(4, 500_000, device=where)
        on_four_threads(lambda k, x=x: x[k].fill_(k + 1))
        assert x.amin(1).tolist() == [1, 2, 3, 4]


@pytest.mark.threads
@pytest.mark.parametrize("width", [4, 8192])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, row: put(x, row, 1.0),
        lambda x, row: x.index_fill_(0, row, 1),
        lambda x, row: x.index_add_(0, row, x.new_ones(1, x.shape[1])),
        lambda x, row: x.masked_fill_(torch.arange(64, device=x.device)[:, None] == row, 1),
        lambda x, row: x.view(torch.int32)[row.item()].add_(0x3F800000),
    ],
)
def test_threads_that_write_different_rows_lose_none(where, write, width, many_switches):
    x = torch.zeros(64, width, device=where)
    rows = torch.arange(64, device=where)[:, None]
    on_four_threads(lambda k: [write(x, row) for row in rows[k::4]])
    assert (x == 1).all()


@pytest.mark.threads
def test_a_reader_costs_a_compiled_function_no_update(where, many_switches):
    count, add = torch.zeros(10**6, device=where), torch.compile(lambda x: x.add_(1))
    add(count)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: all(add(count) is count for _ in range(99)))
        while not adding.done():
            count[0].item()
    assert adding.result()
    assert (count == 100).all()
