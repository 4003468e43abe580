"""A single op of ONNX Runtime, as a peer."""

from collections.abc import Callable
from typing import Any

import onnxruntime
from harness import threads
from onnx import helper, numpy_helper


def onnx_op(
    op: str, inputs: list[Any], constants: list[Any], **attributes: Any
) -> Callable[[], Any]:
    """ONNX Runtime packs the constants, which follow the inputs."""
    names = [f"x{i}" for i in range(len(inputs) + len(constants))]
    feed = dict(zip(names, inputs, strict=False))
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        list(map(numpy_helper.from_array, constants, names[len(inputs) :])),
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=sets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]
