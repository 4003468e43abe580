"""The table from ONNX's ops to ours, with a file for each family. table.py says what a row is."""

from . import (  # noqa: F401
    attention,
    casts,
    control,
    detection,
    elementwise,
    indexing,
    norms,
    products,
    quantization,
    quantized_products,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
    windows,
)
