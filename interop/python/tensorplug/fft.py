"""Discrete Fourier transforms: the array API standard's fft extension.

The signal is first cut, or padded with zeros, to n points (or to the lengths s).
norm says which direction is divided by its length: "backward", "forward", or
"ortho" for both by the square root. Halves are transformed in float32, and
integers in the default float.
"""

from tensorplug._fft import (
    fft,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
