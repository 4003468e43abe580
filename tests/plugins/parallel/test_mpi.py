"""The mpi device, in jobs of several ranks on this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit_cases import OPS_IN_FLOAT32
from message_counts import HANDSHAKE, sent
from mpi_jobs import job, mpirun, succeed
from paths import ROOT


@pytest.fixture(autouse=True)
def _let_the_ranks_import_test_collectives(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("ranks", "transport"), [(1, "vader"), (2, "tcp"), (3, "vader"), (4, "tcp")]
)
def test_collectives(ranks, transport):
    script = """
        from test_collectives import *
        model = Model("mpi(cpu)", None, rank, ranks)
        for dtype in DTYPES if ranks == 3 else ["float32"]:
            check_reductions(model, dtype)
        for wrap in (eagerly, tp.jit):
            check_reductions(model, "float64", wrap)
            check_moves(model, "int16", wrap)
        check_special_values(model)
        check_transposes(model)
    """
    succeed(script, ranks, transport=transport)


def test_collectives_under_a_timeout():
    """These use MPI's nonblocking calls."""
    script = """
        from test_collectives import *
        model = Model("mpi(cpu, timeout=300)", None, rank, ranks)
        for dtype in ["bool", "int8", "uint64", "float16", "float32", "complex64"]:
            check_reductions(model, dtype)
        check_moves(model, "int16")
        check_special_values(model)

        parts = np.random.default_rng(0).standard_normal((ranks, 100_003), np.float32)
        for spec, length in itertools.product(["mpi(cpu)", model.device], [7, 100_003]):
            total = tp.all_reduce(own(parts[rank, :length], device=spec))
            (found,) = leaves(total)
            np.testing.assert_allclose(found, parts.sum(0)[:length], atol=1e-5)
            (on_each_rank,) = leaves(tp.all_gather(own(found[None])))
            assert len({row.tobytes() for row in on_each_rank}) == 1
    """
    succeed(script, ranks=5)


def test_any_component(build):
    script = f"""
        from test_collectives import *
        tp.load_plugin("{build}/tests/fixtures/tensorplug_copyonly.so")
        models = [Model("mpi(copyonly)" if rank else "mpi(cpu)", None, rank, ranks)]
        models += [Model("mpi(parallel(cpu, cpu, cpu))", at, rank, ranks) for at in (None, 0, 1)]
        for model in models:
            check_reductions(model)
            check_moves(model)
            check_transposes(model)
        with pytest.raises(ValueError, match="spans processes, so it must be the outermost"):
            tp.device("parallel(mpi(cpu), cpu)")
    """
    succeed(script)


def test_getting_on_and_off():
    script = """
        array = np.arange(8.0).reshape(2, 4)
        for spec in ("mpi(parallel(cpu, cpu))", "mpi(cpu)"):
            rows = tp.shard(array, device=spec)
            assert rows.shape == (None, 4)
            assert tp.unshard(rows * 2).tolist() == (array * 2).tolist()
            twice = tp.jit(lambda x: tp.unshard(tp.shard(x, device=spec, axis=1) * 2, axis=1))
            assert twice(tp.asarray(array)).tolist() == (array * 2).tolist()
        (part,) = tp.unpack(rows)
        assert part.tolist() == np.array_split(array, ranks)[rank].tolist()
        assert tp.reshape(rows, (-1,)).shape == (None,)
        assert own(np.ones((2, rank))).shape == (2, None)
        assert f"{{rank {rank} of 3, cpu:0: {rank}.}}" in repr(own(rank))
        with pytest.raises(RuntimeError, match="not replicated"):
            own(rank).item()
        with pytest.raises(ValueError, match="needs 1 part, one for each component in this"):
            tp.pack([1, 2, 3], device="mpi(cpu)")

        v = tp.Variable(tp.zeros((), dtype=tp.float32, device="mpi(cpu)"))
        step = tp.jit(lambda x: v.assign_add(tp.all_reduce(x * x)))
        for _ in range(2):
            step(own(rank))
        assert v.read().item() == 10

        def loss(w):
            there = w.to_device("mpi(cpu)")
            return tp.all_reduce((there * there + 1) * own(rank == 1)).to_device("cpu")
        assert tp.grad(loss)(tp.asarray(1, dtype=tp.float32)).item() == 2
        squares = lambda x: tp.sum(tp.unshard(tp.shard(x, device="mpi(cpu)") ** 2))
        assert tp.grad(squares)(tp.asarray(array)).tolist() == (array * 2).tolist()
    """
    succeed(script, ranks=3)


def test_ranks_that_disagree_all_get_an_error():
    script = """
        odd = rank == 1
        ones = lambda shape, dtype=tp.float32: tp.ones(shape, dtype=dtype, device="mpi(cpu)")
        for action, message in [
            (lambda: (tp.all_gather if odd else tp.all_reduce)(ones(2)), "calls all_gather"),
            (lambda: tp.all_reduce(ones(2), op="max" if odd else "sum"), "op=max"),
            (lambda: tp.all_reduce(ones(2, tp.int32 if odd else tp.float32)), r"int32\\[2\\]"),
            (lambda: tp.all_reduce(ones((2, 1) if odd else 2)), r"float32\\[2, 1\\]"),
            (lambda: tp.all_reduce(own(np.ones(3 if odd else 2))), r"part 1 is \\(3,\\)"),
            (lambda: tp.all_gather(own(np.ones((1, 3 if odd else 2)))), "shape, on axis 1"),
            (lambda: tp.broadcast_from(ones(2), root=int(odd)), "root=1"),
            (lambda: own(1, np.int8 if odd else np.float32), "the ranks disagree"),
            (lambda: own(1) if odd else tp.all_reduce(ones(2)), "the ranks disagree"),
            # Each rank takes its shape for that of all.
            (lambda: tp.all_gather(ones(3 if odd else 2)), "the ranks disagree"),
            (lambda: tp.broadcast_from(ones(3 if odd else 2)), "the ranks disagree"),
        ]:
            with pytest.raises(ValueError, match=message):
                action()
            works()
    """
    succeed(script, ranks=3)


def test_a_rank_that_fails_within_a_collective_tells_the_others():
    script = """
        huge = tp.broadcast_to(tp.ones((), device="mpi(cpu)"), (2**50,))
        with pytest.raises(MemoryError):
            tp.broadcast_from(huge)
        works()
        device = "mpi(parallel(cpu, cpu))" if rank else "mpi(cpu)"
        with pytest.raises(ValueError, match="of layout"):
            tp.all_reduce(tp.ones(1, device=device))
        works()
    """
    succeed(script)


def test_a_component_that_fails_or_stalls_leaves_the_ranks_in_step(build):
    script = f"""
        tp.load_plugin("{build}/tests/plugins/parallel/tensorplug_unreliable.so")
        hasty = "mpi(unreliable, timeout=0.3)" if rank else "mpi(cpu)"
        for spec, order, error, message in [
            ("mpi(unreliable)", 13, RuntimeError, "unlucky"),
            (hasty, 3_600_000, TimeoutError, "timed out"),
        ]:
            # Unlike `own`, this does not wait for the other rank.
            x = tp.asarray(np.float32(order if rank else 1), device=spec)
            with pytest.raises(error, match=("" if rank else "rank 1: .*") + message):
                tp.all_reduce(x)
            del x  # It differs between the ranks, which the next collective would report.
            works()
    """
    succeed(script)


def test_ranks_must_agree_on_what_is_replicated_within_them():
    script = """
        inner = "parallel(cpu, cpu)"
        part = tp.pack([1.0, 2.0], device=inner) if rank else tp.asarray(1.0, device=inner)
        with pytest.raises(ValueError, match="the ranks disagree.*replicated on level 1"):
            tp.pack([part], device=f"mpi({inner})")
        works()
    """
    succeed(script)


def test_a_late_rank_is_named_and_ctrl_c_ends_the_wait(tmp_path):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for spec, error, message in [
            ("mpi(cpu, timeout=0.3)", TimeoutError, "after 0.3 s waiting for rank 1$"),
            ("mpi(cpu)", KeyboardInterrupt, None),
        ]:
            x = tp.ones(1, device=spec)
            flag = "{tmp_path}/" + error.__name__
            works()
            if rank == 0:
                with pytest.raises(error, match=message):
                    if error is KeyboardInterrupt:
                        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                    tp.all_reduce(x)
                open(flag, "w").close()
            else:
                while not os.path.exists(flag):
                    time.sleep(0.02)
                with pytest.raises(RuntimeError, match="rank 0: gave up waiting"):
                    tp.all_reduce(x)
            works()
    """
    succeed(script)


def test_ranks_that_only_hear_of_each_other_through_a_third(tmp_path):
    script = f"""
        # Runs of equal shapes, which the handshake merges, in every place.
        for lengths in ([2, 2, 2, 2, 1], [1, 2, 2, 2, 1], [0, 3, 3, 0, 0], [0, 1, 2, 3, 4]):
            found = tp.all_gather(own(np.full(lengths[rank], rank)))
            assert found.tolist() == np.repeat(range(ranks), lengths).tolist()
        one = own(1)
        for odd in range(ranks):
            with pytest.raises(ValueError, match=f"rank {{odd}} calls [^ ]* op=max"):
                tp.all_reduce(one, op="max" if rank == odd else "sum")
            differs = tp.asarray([rank == odd, False], device="mpi(cpu)")
            with pytest.raises(ValueError, match=f"replicated tensor.*rank {{odd}}"):
                tp.all_reduce(one)
            del differs
            works()

        # Rank 1 holds up the relay, but only it is named.
        x = tp.ones(1, device="mpi(cpu, timeout=2)" if rank == 2 else "mpi(cpu)")
        works()
        if rank == 2:
            with pytest.raises(TimeoutError, match="waiting for rank 1$"):
                tp.all_reduce(x)
            open("{tmp_path}/gave_up", "w").close()
        else:
            while rank == 1 and not os.path.exists("{tmp_path}/gave_up"):
                time.sleep(0.02)
            with pytest.raises(RuntimeError, match="rank 2: gave up waiting"):
                tp.all_reduce(x)
        works()
    """
    succeed(script, ranks=5)


def test_the_handshake_grows_with_the_logarithm_of_the_ranks():
    """Two ranks take one step, and seven take three."""
    messages, size = sent(HANDSHAKE, 2)[0]
    assert messages == 2
    assert sent(HANDSHAKE, 7).tolist() == [[3 * messages, 3 * size]] * 7


@pytest.mark.parametrize(
    ("death", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "exited on signal 9"),
        ("raise OSError('no disk')", "no disk"),
        ("sys.exit(0)", "rank 1 has exited"),
    ],
)
def test_a_rank_that_dies_ends_the_job(death, message):
    result = job(f"works()\nif rank == 1: {death}\nworks()\nprint('survived')")
    assert result.returncode not in (0, 110), "110 is the time limit of mpirun"
    assert message in result.stderr + result.stdout
    assert "survived" not in result.stdout


@pytest.mark.peers
@pytest.mark.parametrize("first", ["works()", ""], ids=["ours first", "mpi4py first"])
def test_beside_mpi4py(first):
    script = f"""
        {first}
        from mpi4py import MPI
        pending = MPI.COMM_WORLD.isend(rank, dest=1 - rank, tag=0)
        works()
        assert MPI.COMM_WORLD.recv() == 1 - rank
        pending.wait()
        assert MPI.COMM_WORLD.allreduce(1) == 2
        if {not first}:
            MPI.Finalize()
            with pytest.raises(RuntimeError, match="MPI was finalized"):
                works()
    """
    succeed(script)


@pytest.mark.peers
def test_a_rank_that_raises_under_mpi4py_ends_the_job():
    result = job("from mpi4py import MPI\nworks()\nassert rank == 0\nworks()")
    assert result.returncode not in (0, 110)
    assert "rank 1 has exited" in result.stderr


def test_mpi_is_loaded_only_when_used(run_python):
    script = """
        import tensorplug as tp
        tp.all_reduce(tp.ones(2, device="parallel(cpu, cpu)"))
        print("libmpi" in open("/proc/self/maps").read())
    """
    assert run_python(script).split() == ["False"]


@pytest.mark.peers  # For its 9 GiB.
def test_parts_above_2_gib():
    script = """
        count = 2**28 + 5
        marks = [0, 2**27 - 1, 2**27, 2**28 - 1, 2**28, count - 1]
        def check(x, factor):
            assert x.shape == (count,)
            found = np.from_dlpack(tp.unpack(x)[0])[marks]
            assert found.tolist() == [factor * (mark + 1) for mark in marks]
        source = np.zeros(0 if rank else count, np.int64)  # Its pages stay untouched.
        if rank == 0:
            source[marks] = np.add(marks, 1)
        x = own(source, np.int64)
        check(tp.broadcast_from(x), 1)
        x = tp.all_gather(x)
        check(x, 1)
        check(tp.all_reduce(x), 2)
    """
    succeed(script, transport="tcp")


def test_conforms(build):
    result = mpirun(build / "tools" / "tensorplug", "check", "mpi(cpu)", "--only", OPS_IN_FLOAT32)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"composite +5 passed", result.stdout)


@pytest.mark.peers
def test_the_embedding_example_matches_one_process(tmp_path):
    examples = ROOT / "examples"
    lines = tmp_path / "lines.txt"
    # The last batch leaves a rank with nothing.
    lines.write_text("".join(f"{'A cat sits. ' * count}\n" for count in range(7)))
    one, many = tmp_path / "one.npy", tmp_path / "many.npy"
    command = [sys.executable, examples / "embed.py", "--input", lines, "--output", one]
    subprocess.run(command, check=True, timeout=600)
    result = mpirun(sys.executable, examples / "embed_mpi.py", lines, many, "--batch-size", "3")
    assert result.stdout == f"7 sentences on 2 ranks: {many}\n", result.stderr
    np.testing.assert_allclose(np.load(many), np.load(one), atol=1e-5)
