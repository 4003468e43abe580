"""Counts how often a jitted function is traced."""

import tensorplug as tp


def counted(function):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return tp.jit(traced), traces
