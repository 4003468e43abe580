"""Storages, views and writes on "tp" behave as on PyTorch's CPU."""

import copy
import gc
import io
import pickle
import random

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import tensorplug as tp
import tensorplug.torch

pytestmark = pytest.mark.peers


def numbers(*shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype)


def random_view(rng, x):
    """Returns a function that takes some view of a tensor like `x`."""
    if x.ndim == 0:
        return lambda t: t[None]
    axis, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    length = x.shape[axis]
    start, step = rng.randrange(length), rng.randint(1, 3)
    size = rng.randint(1, length - start)
    views = [
        lambda t: t.transpose(axis, other),
        lambda t: t.narrow(axis, start, size),
        lambda t: t[(*[slice(None)] * axis, slice(start // 2, None, step))],
        lambda t: t.select(axis, start),
        lambda t: t.unsqueeze(axis),
        lambda t: t.unfold(axis, size, size + step - 1),
        lambda t: t.reshape(-1),
        lambda t: t.reshape(-1, 2) if t.numel() % 2 == 0 else t,
        lambda t: t.diagonal(0, axis, other) if axis != other else t,
    ]
    return rng.choice(views)


def test_random_chains_of_views_read_and_write_the_same_elements(where):
    rng = random.Random(0)
    for _ in range(300):
        theirs = view = numbers(4, 6, 5)
        ours = our_view = theirs.to(where)
        for _ in range(rng.randint(1, 5)):
            take = random_view(rng, view)
            view, our_view = take(view), take(our_view)
        assert_close(our_view.cpu(), view)
        assert_close((our_view * 2).cpu(), view * 2)
        view.mul_(-1)
        our_view.mul_(-1)
        assert_close(ours.cpu(), theirs)


def test_views_that_overlap_or_repeat_are_read(where):
    x = numbers(12)
    for take in (
        lambda t: t.as_strided((3, 4), (1, 2), 1),
        lambda t: t.unfold(0, 4, 1),
        lambda t: t[:3, None].expand(2, 3, 4),
    ):
        assert_close((take(x.to(where)) + 1).cpu(), take(x) + 1)


def test_a_view_past_the_storage_and_a_write_to_a_broadcast_are_refused(where):
    x = torch.zeros(4, device=where)
    with pytest.raises(RuntimeError, match="out of bounds"):
        x.as_strided((3,), (2,))
    with pytest.raises(RuntimeError, match="is invalid for input"):
        x.view(3, -1)
    with pytest.raises(RuntimeError, match="single memory location"):
        x.expand(2, 4).add_(1)
    assert x.expand(2, 4).fill_(3).sum().item() == 24


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clone(),
        lambda x: x * 1,
        lambda x: x.floor(),
        lambda x: x.sum(()) if x.ndim == 0 else x.flip(0),
        lambda x: x.repeat(1, 1),
        lambda x: torch.cat([x]),
        lambda x: x.roll(0),
        lambda x: x.to(torch.int64, copy=True),
        lambda x: x.amax(1, keepdim=True),
        lambda x: torch.nn.functional.pad(x, (0, 0)),
        lambda x: torch.empty_like(x).copy_(x),
    ],
)
def test_a_result_has_memory_of_its_own(where, function):
    x = numbers(3, 1, dtype=torch.int64).to(where)
    result = function(x)
    before = result.tolist()
    x[1] = 100
    assert result.tolist() == before
    result[0] = -1
    assert x.tolist() == [[0], [100], [2]]


def test_elementwise_results_have_the_strides_of_the_cpu(where):
    a, b = numbers(2, 3, 4).permute(2, 0, 1), numbers(4, 2, 3)
    for function in (
        lambda a, b: a * 2,
        lambda a, b: a + b,
        lambda a, b: b + a,
        lambda a, b: b[0, 0] * a,
        lambda a, b: torch.where(a > 3, a, b),
        lambda a, b: a.double(),
        lambda a, b: a.clone(),
        lambda a, b: a.contiguous(),
        lambda a, b: torch.ones_like(a),
        lambda a, b: b[None].contiguous(memory_format=torch.channels_last),
    ):
        result, expected = function(a.to(where), b.to(where)), function(a, b)
        assert_close(result.cpu(), expected, check_stride=True)


def test_in_place_and_out_forms(where):
    x = numbers(2, 3).to(where)
    row = x[1]
    assert x.add_(1) is x
    assert row.tolist() == [4, 5, 6]
    out = torch.empty(0, dtype=torch.float64, device=where)
    assert torch.mul(x, x, out=out) is out
    assert out.tolist() == [[1, 4, 9], [16, 25, 36]]
    torch.neg(x[0], out=row)
    assert x.tolist() == [[1, 2, 3], [-1, -2, -3]]
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.long().mul_(0.5)
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        row.add_(x)


def test_a_storage_that_grows_keeps_its_elements_and_its_views(where):
    x = numbers(4).to(where)
    start = x[:2]
    x.resize_(2, 4)[0, 0] = 7
    assert x[0].tolist() == [7, 1, 2, 3]
    assert start.tolist() == [7, 1]


def test_views_of_another_dtype(where):
    theirs = numbers(2, 4) + 0.5
    ours = theirs.to(where)
    for x in (theirs, ours):
        x.view(torch.int32)[0, 1] += 1 << 23
        torch.view_as_complex(x.view(4, 2))[3] *= 1j
        x.view(torch.uint8)[1, 3] = 0xC1
    assert_close(ours.cpu(), theirs)
    assert_close(ours.view(torch.int16)[:, 1::3].cpu(), theirs.view(torch.int16)[:, 1::3])


def test_lazy_conjugates_and_negations(where):
    theirs = torch.complex(numbers(2, 2), numbers(2, 2) + 1)
    ours = theirs.to(where)
    for function in (
        lambda x: x.conj(),
        lambda x: x.conj() @ x,
        lambda x: x.conj().imag.clone(),
        lambda x: x.conj().imag.double(),
        lambda x: x.conj().imag.contiguous(),
        lambda x: x.conj().mul_(2j),
    ):
        assert_close(function(ours).cpu(), function(theirs))
    assert_close(ours.cpu(), theirs)


def test_copies_between_devices(where):
    other = tensorplug.torch.device("cpu(threads=1)")
    x = numbers(2, 3)
    moved = x.to(where, non_blocking=True).to(other, torch.float64)
    x.zero_()
    assert moved.device == other
    back = moved.to(where)
    back[0] += 1
    assert_close(moved.to("cpu", non_blocking=True), numbers(2, 3, dtype=torch.float64))
    assert_close(x.t().copy_(moved[0, :2]).t(), torch.tensor([[0.0] * 3, [1.0] * 3]))
    with pytest.raises(RuntimeError, match="same device"):
        moved + moved.to(where)
    with pytest.raises(RuntimeError, match="same device"):
        moved + x
    assert (moved * torch.tensor(2))[torch.tensor([1])].tolist() == [[6, 8, 10]]


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_moving_a_module_keeps_its_parameters_and_their_ties(where):
    model = tied_model()
    weight = model[0].weight
    for device in (where, torch.device("cpu")):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device == device


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=not options)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        through_a_file,
        lambda value: through_a_file(value, _use_new_zipfile_serialization=False),
    ],
)
def test_a_duplicate_keeps_the_device_and_what_is_shared(where, duplicate):
    x = numbers(2, 3).to(where)
    whole, column, flags, none = duplicate([x, x[:, 1], x > 2, x[:0]])
    assert whole.device == where
    column += 10
    assert whole.tolist() == [[0, 11, 2], [3, 14, 5]]
    assert flags.tolist() == (numbers(2, 3) > 2).tolist()
    assert none.shape == (0, 3)
    assert_close(x.cpu(), numbers(2, 3))


def test_pickles_and_map_location(where, tmp_path):
    x = numbers(2, 3, dtype=torch.bfloat16)
    assert_close(pickle.loads(pickle.dumps(x.to(where))), x.to(where))
    torch.save(x, tmp_path / "cpu.pt")
    loaded = torch.load(tmp_path / "cpu.pt", map_location=where)
    torch.save(loaded, tmp_path / "tp.pt")
    assert_close(loaded, x.to(where))
    assert_close(torch.load(tmp_path / "tp.pt", map_location="cpu"), x)


def test_safetensors(where, tmp_path):
    path = str(tmp_path / "model.safetensors")
    tensors = {"a": numbers(2, 3).to(where), "b": numbers(4, dtype=torch.int64).to(where)}
    safetensors.torch.save_file(tensors, path)
    assert_close(safetensors.torch.load_file(path, device=str(where)), tensors)
    model, other = tied_model().to(where), tied_model().to(where)
    safetensors.torch.save_model(model, path)
    safetensors.torch.load_model(other, path)
    assert_close(other.state_dict(), model.state_dict())


def test_a_tensor_passes_to_our_api_and_back_without_a_copy(where):
    t = torch.zeros(2, 3, device=where)
    column = tp.asarray(t[:, 1], copy=False)
    assert tensorplug.torch.device(column.device) == where
    column += 1
    t.mul_(2)
    assert (t.tolist(), column.tolist()) == ([[0, 2, 0]] * 2, [2, 2])

    x = tp.zeros((2, 3), dtype=tp.int32, device=column.device)
    back = tensorplug.torch.as_tensor(x.T)
    back.view(-1)[1] = 5
    x[0, 2] = 7
    assert back.device == where
    assert x.T.tolist() == back.tolist() == [[0, 5], [0, 0], [7, 0]]


def test_memory_is_counted_and_freed():
    device = tensorplug.torch.device("cpu(threads=1)")
    gc.collect()
    before = torch.accelerator.memory_allocated(device)
    view = torch.ones(1 << 18, device=device)[1:]
    torch.accelerator.synchronize(device)
    assert torch.tp.memory_allocated(device) == before + (1 << 20)
    del view
    assert torch.tp.memory_allocated(device) == before
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(1, device=device).expand(1 << 60).clone()


def test_the_accelerators_figures_of_memory_are_given_or_refused():
    x = torch.ones(1 << 18, device="tp")
    for module in (torch.accelerator, torch.accelerator.memory, torch.tp):
        module.reset_peak_memory_stats(), module.reset_accumulated_memory_stats()
        module.empty_cache()
        assert module.memory_stats()["allocated_bytes.all.current"] >= x.nbytes
        for peak in (module.max_memory_allocated, module.max_memory_reserved):
            with pytest.raises(NotImplementedError, match="keeps no peak"):
                peak()


def test_tensors_of_different_ranks_are_not_equal(where):
    x = numbers(2, 3).to(where)
    assert not torch.equal(x.T, x.T[None])
    assert torch.equal(x.T, x.T.contiguous())


def test_a_view_is_an_inference_tensor_if_its_base_is(where):
    outside = numbers(3, 2).to(where)
    with torch.inference_mode():
        inside = outside.clone()
    for mode in (True, False):
        for x in (outside, inside):
            with torch.inference_mode(mode):
                views = [x.t(), x[1], x.view(6), x.reshape(2, 3), *x.chunk(2)]
                assert {view.is_inference() for view in views} == {x.is_inference()}
                assert views[1].tolist() == [2, 3]


def test_a_storage_is_emptied_and_filled_again(where):
    x = numbers(2, 3).to(where)
    row, storage = x[1], x.untyped_storage()
    if not hasattr(storage, "_swap_data_ptr_"):
        with pytest.raises(NotImplementedError, match="cannot resize a storage"):
            storage.resize_(0)
        return
    storage.resize_(100)
    assert row.tolist() == [3, 4, 5]
    assert storage.resize_(0).nbytes() == 0
    with pytest.raises(RuntimeError, match="past the end of its storage"):
        x + 1
    storage.resize_(24)
    x.copy_(-numbers(2, 3))
    assert row.tolist() == [-3, -4, -5]


def test_a_worker_process_sends_copies():
    x = numbers(4, 2).to(tensorplug.torch.device("cpu(threads=1)"))
    loader = torch.utils.data.DataLoader(x, 2, num_workers=1, timeout=60)
    assert_close(torch.cat(list(loader)), x)
    with pytest.raises(RuntimeError, match="cannot share memory"):
        x.share_memory_()


@pytest.mark.parametrize("size", [3, 1 << 16])
@pytest.mark.parametrize("name", ["index_put_", "index_add_", "scatter_"])
def test_a_bad_index_that_is_found_late_loses_nothing(size, name):
    device = tensorplug.torch.device("pjrt")
    t, index = torch.ones(size + 1, device=device), torch.tensor([size + 9], device=device)
    where = [(index,)] if name == "index_put_" else [0, index]
    for target in t, t[1:]:
        with pytest.raises(IndexError, match="out of range"):
            getattr(target, name)(*where, torch.zeros(1, device=device))
        assert t.sum().item() == size + 1
