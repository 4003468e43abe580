"""ONNX's node tests. As a script, it prints those that fail on a device, and why."""

import functools
import re
import sys
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from tensorplug.onnx import backend


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some of the expected values overflow.
        return load_model_tests(kind="node")


def as_arrays(value):
    if isinstance(value, list):
        return [as_arrays(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def compare(found, expected, case):
    if expected is None or isinstance(expected, list):
        assert type(found) is type(expected)
        for pair in zip(found or [], expected or [], strict=True):
            compare(*pair, case)
        return
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    # The tolerances of ONNX's own runner.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    if expected.dtype.type.__module__ == "ml_dtypes":
        found, expected = found.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=case.atol)


def failure(case, device):
    """Returns None if the test passes. One that we refuse has failed."""
    try:
        model = backend.prepare(case.model, str(device))
        for inputs, outputs in case.data_sets:
            compare(list(model.run(as_arrays(list(inputs)))), as_arrays(list(outputs)), case)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    device, pattern = [*sys.argv[1:], ""][:2]
    chosen = [case for case in cases() if re.search(pattern, case.name)]
    failures = {case.name: why for case in chosen if (why := failure(case, device))}
    for name, why in failures.items():
        print(name, " ".join(why.split())[:300])
    print(f"{len(chosen) - len(failures)} of {len(chosen)} passed")
