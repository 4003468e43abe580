"""Ranks never combine different steps, and agree on what they call replicated."""

from mpi_jobs import succeed


def test_a_jitted_step_that_fails_on_one_rank_fails_on_all():
    script = """
        table = tp.asarray([10.0], device="mpi(cpu)")
        v = tp.Variable(own([0.0], np.float64))
        for function in (
            lambda x, i: tp.all_reduce(tp.take(table, i) * x),
            lambda x, i: tp.take(tp.all_reduce(table * x), i),
            lambda x, i: tp.take(tp.all_reduce(tp.take(table * x, i * 0)), i),
        ):
            function, sums = tp.jit(function), []
            for step in range(1, 5):
                try:
                    total = function(own(step), own([7 * (rank == 1 and step == 2)], np.int64))
                    sums.append(tp.unpack(total)[0].item())
                except IndexError as error:
                    assert ("rank 1: " in str(error)) == (rank != 1)
            assert sums == [30, 90, 120]
        # It has no collective, but its writes take effect on all ranks or on none.
        with pytest.raises(IndexError):
            tp.jit(lambda i: v.assign_add(tp.take(table, i)))(own([rank], np.int64))
        assert tp.unshard(v.read()).tolist() == [0, 0, 0]
    """
    succeed(script, ranks=3)


def test_after_another_failure_collectives_fail_until_the_ranks_meet():
    script = """
        job = tp.device("mpi(cpu)")
        table = tp.asarray([10.0], device=job)
        indices = [own([7 * (rank == 1 and step == 2)], np.int64) for step in range(5)]
        def eager(step):
            return tp.take(table, indices[step])
        def jitted(step):
            return tp.jit(tp.take)(table, indices[step])
        def refused(step):
            return tp.reshape(table, (2 if rank == 1 and step == 2 else 1,))
        for local in (eager, jitted, refused):
            sums = []
            for step in range(1, 5):
                try:
                    sums.append(tp.all_reduce(local(step) * step).item())
                except (IndexError, ValueError, RuntimeError):
                    job.synchronize()
            assert sums == [20, 60, 80]

        if rank == 1:
            with pytest.raises(IndexError):
                eager(2)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="some ranks.*synchronize.*rank 1: .*7"):
                works()
        job.synchronize()
        works()

        # A failure on every rank needs no meeting, and one rank alone may ask for one.
        with pytest.raises(IndexError):
            tp.take(table, tp.asarray([7], device=job))
        if rank == 0:
            job.synchronize()
        works()
    """
    succeed(script)


def test_replicated_tensors_that_differ_are_refused():
    script = """
        job = tp.device("mpi(cpu)")
        ones, odd = tp.ones(2, device=job), rank == 2
        for make in (
            lambda: tp.asarray(np.random.rand(2), device=job),
            lambda: tp.asarray(np.random.rand(2), device=job).shape,
            lambda: tp.asarray(np.random.rand(), device=job),
            lambda: tp.asarray(np.zeros(2 + odd), device=job),
            lambda: tp.asarray([odd]).to_device(job),
            lambda: tp.asarray([odd], device="parallel(cpu)").to_device(job),
            lambda: tp.random.uniform((2,), int(odd), device=job),
            lambda: tp.full((2,), odd, device=job),
            lambda: tp.exp(ones * odd),
            lambda: tp.jit(lambda x, scale: x * scale)(ones, 2.0 + odd),
            lambda: tp.jit(lambda x, scale: x * scale)(ones, tp.asarray(2.0 + odd)),
            lambda: tp.Variable(np.float32([odd]), device=job),
        ):
            differs = make()
            with pytest.raises(ValueError, match="disagree on a replicated tensor.* pack"):
                tp.all_reduce(ones)
            del differs
            works()
    """
    succeed(script, ranks=3)


def test_ranks_may_differ_where_nothing_is_called_replicated():
    script = """
        w, x = tp.ones(2, device="mpi(cpu)"), own([1.0, 2.0])
        if rank == 0:
            kept = tp.sum(w * tp.asarray([3.0, 4.0], device=w.device))
            assert kept.item() == 7
        assert tp.all_reduce(x * (rank + 1)).tolist() == [3, 6]
        assert tp.all_reduce(tp.jit(lambda x, n: x * n)(x, rank + 1)).tolist() == [3, 6]
        loss = lambda w: tp.all_reduce(tp.sum(w * x) * (rank + 1))
        assert tp.grad(loss)(w).tolist() == [3, 6]
    """
    succeed(script)


def test_a_refusal_outside_the_device_stops_the_collectives_too():
    script = """
        import operator
        job = tp.device("mpi(cpu)")
        x, v = tp.ones(4, device=job), tp.Variable(tp.zeros(3, device=job))
        one, ragged = own(1), [[1], [1, 2]]
        for refused, cause in (
            (lambda: v.assign(x), "broadcast"),
            (lambda: v.assign_add(1j), "complex"),
            (lambda: v.assign("text"), "str"),
            (lambda: tp.jit(lambda: tp.Variable(x))(), "outside the traced"),
            (lambda: tp.Variable(ragged, device=job), "ragged"),
            (lambda: float(x), "one element"),
            (lambda: bool(x), "one element"),
            (lambda: int(x[0] * float("nan")), "NaN"),
            (lambda: tp.asarray(ragged, device=job), "ragged"),
            (lambda: tp.asarray([300], dtype=tp.uint8, device=job), "300"),
            (lambda: tp.asarray(None, device=job), "NoneType"),
            (lambda: tp.pack([ragged], device=job), "ragged"),
            (lambda: x[0, 0], "ind"),
            (lambda: tp.jit(lambda x, _: x)(x, {1}), "hash"),
            (lambda: operator.setitem(x, 0, "text"), "str"),
            (lambda: operator.iadd(x, tp.ones((2, 4), device=job)), "in place"),
            (lambda: tp.sum(x, axis="text"), "axis"),
            (lambda: tp.zeros("text", device=job), "shape"),
        ):
            if rank == 1:
                with pytest.raises(Exception, match=cause):
                    refused()
            with pytest.raises(RuntimeError, match=f"some ranks.*rank 1: .*{cause}"):
                tp.all_reduce(one)
            job.synchronize()
            with pytest.raises(Exception, match=cause):
                refused()
            works()
        # What other libraries try on a tensor, only to learn what it is, is no failure.
        if rank == 0:
            assert np.asarray(x).sum() == np.array([x[0], x[1]]).sum() * 2 == 4
            assert not np.iterable(x[0]) and f"{x[0]:.1f}" == "1.0"
        works()
    """
    succeed(script)


def test_a_refusal_on_a_sharded_device_stops_the_collectives_of_its_mesh():
    script = """
        job = tp.device("mpi(cpu)")
        x, one = tp.ones(4, device="sharded(mpi(cpu))"), own(1)
        for refused, cause in (
            (lambda: tp.sum(x, axis="text"), "axis"),
            (lambda: tp.reshape(x, 3), "reshape"),
            (lambda: tp.asarray(x, device="cpu", copy=False), "copy"),
            (lambda: tp.asarray([[1], [1, 2]], device=x.device), "ragged"),
        ):
            if rank == 1:
                with pytest.raises(Exception, match=cause):
                    refused()
            with pytest.raises(RuntimeError, match=f"some ranks.*rank 1: .*{cause}"):
                tp.all_reduce(one)
            job.synchronize()
            works()
    """
    succeed(script)


def test_a_difference_is_reported_after_other_failures_and_while_it_lasts():
    script = """
        job = tp.device("mpi(cpu)")
        one, table, index = own(1), tp.ones(1, device=job), own([rank], np.int64)
        def in_a_step():
            with pytest.raises(IndexError):
                tp.jit(lambda i: tp.all_reduce(tp.take(table, i)))(index)
        def in_a_collective():
            with pytest.raises(ValueError, match="calls"):
                tp.all_reduce(one, op=["sum", "max"][rank])
        def on_one_rank():
            if rank == 1:
                with pytest.raises(IndexError):
                    tp.take(table, index)
            with pytest.raises(RuntimeError, match="some ranks"):
                tp.all_reduce(one)
            job.synchronize()
        for fail in (in_a_step, in_a_collective, on_one_rank):
            differs = tp.asarray([rank, 0], device=job)
            fail()
            for _ in range(2):
                with pytest.raises(ValueError, match="disagree on a replicated tensor"):
                    tp.all_reduce(one)
            del differs
            works()
    """
    succeed(script)


def test_a_number_may_differ_until_something_replicated_is_made_of_it():
    script = """
        x = own(1, np.float64)
        for multiply in (tp.multiply, tp.jit(lambda a, b: a * b)):
            n = tp.asarray(rank + 1.0, device=x.device)
            assert tp.all_reduce(multiply(x, n)).item() == 3
            works()
            differs = n * 2
            with pytest.raises(ValueError, match="disagree on a replicated tensor"):
                tp.all_reduce(x)
            del differs
            works()
    """
    succeed(script)
