import onnx
import pytest


@pytest.fixture
def parse():
    """Makes a model from ONNX's text format."""

    def parse(text, opset=21, **weights):
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
        model = onnx.parser.parse_model(header + text)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
        return model

    return parse
