"""Bad input raises the usual exception, with the op and the cause in its message."""

import pytest

import tensorplug as tp

# Each call gets a float32 tensor of shape (2, 3).
CASES = [
    (lambda x: x + x.T, ValueError, r"add.*\(2, 3\).*\(3, 2\)"),
    (lambda x: x @ x, ValueError, r"matmul.*\(2, 3\) and \(2, 3\)"),
    (lambda x: tp.reshape(x, (4,)), ValueError, r"reshape.*\(4,\)"),
    (lambda x: tp.concat([]), ValueError, "concat"),
    (lambda x: tp.stack([x, x], axis=None), TypeError, "stack.*axis.*None"),
    (lambda x: tp.zeros((-2,), device=x.device), ValueError, "zeros.*-2"),
    (lambda x: tp.zeros((1,) * 65, device=x.device), ValueError, "zeros.*64"),
    (lambda x: x & x, TypeError, "bitwise_and.*float32"),
    (lambda x: tp.take(x, x, axis=0), TypeError, "take.*float32"),
    (lambda x: tp.sum(x, axis=2), IndexError, "sum.*axis 2"),
    (lambda x: tp.sum(x, axis=2), ValueError, "sum.*axis 2"),
    (lambda x: tp.sum(x, axis=2**64), OverflowError, "sum: axis does not fit"),
    (lambda x: tp.take(x, [5], axis=0), IndexError, "take.*5"),
    (lambda x: tp.astype(x, tp.int8) + 300, OverflowError, "add.*300.*int8"),
    (lambda x: tp.ones((2**25, 2**25), device=x.device), MemoryError, "ones"),
    (lambda x: tp.empty((2**40, 2**40), device=x.device), (MemoryError, ValueError), "empty"),
    (lambda x: tp.exp("x"), TypeError, "exp: expected a tensor or a number, got str"),
    (lambda x: tp.exp(None), TypeError, "exp: expected a tensor or a number, got NoneType"),
    (lambda x: tp.exp(), TypeError, r"exp\(\) is missing the argument 'x'"),
    (lambda x: tp.exp(x=x), TypeError, r"exp\(\) takes 'x' by position only"),
    (lambda x: tp.sum(x, 0), TypeError, r"sum\(\) takes at most 1 positional"),
    (lambda x: tp.sum(x, dim=0), TypeError, r"sum\(\) got an unexpected keyword argument 'dim'"),
    (lambda x: tp.reshape(x, (6,), shape=(6,)), TypeError, "two values for 'shape'"),
    (lambda x: tp.reshape(x, None), TypeError, "reshape.*shape"),
    (lambda x: tp.sum(x, axis=0.5), TypeError, "sum: axis takes integers, got float"),
    (lambda x: tp.sum(x, keepdims="no"), TypeError, "sum: keepdims takes a bool, got str"),
    (lambda x: tp.zeros(1, dtype="float33"), TypeError, "zeros: expected a dtype"),
    (lambda x: tp.astype(x, str), TypeError, "astype: expected a dtype"),
    (lambda x: tp.stack(x), TypeError, "stack: arrays takes a list or tuple"),
    (lambda x: tp.unpack(None), TypeError, "unpack: expected a tensor"),
    (lambda x: tp.op("acme.nothing"), ValueError, "no op is named acme.nothing"),
]


@pytest.mark.parametrize(("call", "kind", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_calls(call, kind, message, device):
    x = tp.ones((2, 3), dtype=tp.float32, device=device)
    with pytest.raises(kind, match=message):
        call(x)
    assert tp.sum(x).item() == 6


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nonesuch", "nonesuch"),
        ("cpu:9", "cpu"),
        ("cpu(", r"cpu\("),
        ("cpu(colour=red)", "colour"),
        ("parallel(cpu, nonesuch)", "nonesuch"),
        ("cpu\0", "null"),
    ],
)
def test_bad_device_names(spec, message):
    for use in (tp.device, lambda spec: tp.zeros(1, device=spec), tp.ones(1).to_device):
        with pytest.raises(ValueError, match=message):
            use(spec)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tp.zeros(x.shape),
        lambda x: tp.zeros(x.size),
        lambda x: tp.arange(x.shape[0]),
        lambda x: tp.reshape(x, (x.shape[0], 1)),
    ],
)
def test_a_dimension_that_is_none_is_explained(use):
    with pytest.raises(TypeError, match=r"got None.*shards are uneven"):
        use(tp.shard(tp.ones(5), device="parallel(cpu, cpu)"))
    with pytest.raises(TypeError, match=r"got None.*depends on the data"):
        tp.jit(lambda x: use(x[x > 0]))(tp.ones(5))


def test_a_length_that_is_unknown_is_explained():
    with pytest.raises(TypeError, match=r"^the length depends on the data.*sum\(mask\)"):
        tp.jit(lambda x: len(x[x > 0]))(tp.ones(5))
    uneven = tp.shard(tp.ones(5), device="parallel(cpu, cpu)")
    with pytest.raises(TypeError, match="differs between the components; unpack"):
        len(uneven)
    with pytest.raises(TypeError, match="differs between the components or depends on the data"):
        tp.jit(len)(uneven)


def test_a_traced_bound_of_a_slice_points_at_an_index_array():
    cache, position = tp.reshape(tp.arange(6), (2, 3)), tp.asarray(1)
    with pytest.raises(RuntimeError, match=r"traced.*index array: x\[:, p \+ arange\(n\)\]"):
        tp.jit(lambda c, p: c[:, p : p + 1])(cache, position)
    assert tp.jit(lambda c, p: c[:, p + tp.arange(1)])(cache, position).tolist() == [[1], [4]]


def test_a_device_must_be_a_spec_or_a_device():
    with pytest.raises(TypeError, match="expected a device or a spec such as 'cpu', got int"):
        tp.zeros(1, device=0)


def test_inputs_on_two_devices(copyonly):
    with pytest.raises(ValueError, match=r"add.*cpu:0.*copyonly:0"):
        tp.ones(2) + tp.ones(2, device=copyonly)


def test_an_argument_that_changes_while_it_is_read():
    class Shrinking:
        def __index__(self):
            shape.clear()
            return 2

    shape = [Shrinking(), 3]
    assert tp.zeros(shape).shape == (2, 3)


def test_an_op_may_first_fall_back_while_the_interpreter_exits(run_python, build):
    script = f"""
        import tensorplug as tp
        plugin = tp.load_plugin("{build}/tests/fixtures/tensorplug_copyonly.so")
        class Last:
            x, negative = tp.asarray(2.0, device=plugin), tp.negative
            def __del__(self):
                print(float(self.negative(self.x)))
        last = Last()
    """
    assert run_python(script) == "-2.0\n"
