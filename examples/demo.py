"""Runs a small network across two devices, from NumPy and back without a copy."""

import sys

import numpy as np

import tensorplug as tp


def main() -> int:
    print("Devices:", ", ".join(str(device) for device in tp.devices()))
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((1001, 64), np.float32)
    w1 = rng.standard_normal((64, 128), np.float32) / 8
    w2 = rng.standard_normal((128, 4), np.float32) / 8

    x = tp.from_dlpack(batch)
    shared_in = np.shares_memory(np.from_dlpack(x), batch)
    print("NumPy's array is taken without a copy:", shared_in)

    device = tp.device("parallel(cpu, cpu)")
    with tp.fallback(False):
        rows = tp.shard(x, device=device, axis=0)
        print(f"Rows on {device}:", [part.shape for part in tp.unpack(rows)])
        hidden = tp.nn.relu(rows @ tp.from_dlpack(w1, device=device))
        classes = tp.nn.softmax(hidden @ tp.from_dlpack(w2, device=device))
        mean = tp.all_reduce(tp.sum(classes, axis=0)) / len(batch)
    print("Mean class probabilities, all-reduced:", mean, sep="\n")

    result = np.from_dlpack(tp.unpack(mean)[0], copy=False)
    scores = np.exp(np.maximum(batch.astype(np.float64) @ w1, 0) @ w2)
    expected = (scores / scores.sum(axis=1, keepdims=True)).mean(axis=0)
    error = float(np.abs(result - expected).max())
    print(f"Handed back without a copy; it differs from NumPy's by {error:.1e}")
    return 0 if shared_in and error < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
