"""A pytest plugin that splits the arrays that the official array API suite draws."""

import numpy as np
from hypothesis.extra.array_api import ArrayStrategy

from layouts import split_at_random

draw = ArrayStrategy.do_draw


def draw_and_split(self, data):
    x = draw(self, data)
    return split_at_random(x, x.device, np.random.default_rng(data.draw_integer(0, 255)))


ArrayStrategy.do_draw = draw_and_split
