"""Recognises an op that an exporter wrote as several nodes, such as GELU, and makes it one node.

A rule replaces only the last node of its pattern. The other nodes are dropped if nothing else reads
them. No shape is known yet, so the new node's row must also handle the shapes that our op does not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorplug as tp

from ._graph import Node, Value
from ._matching import Found, Matcher, Pattern, number
from ._ops import table


class _Replacement:
    """The nodes that take the place of one. The last gives its outputs."""

    def __init__(self, old: Node, matcher: Matcher) -> None:
        self.old, self.uses = old, matcher.uses
        self.nodes: list[Node] = []

    def add(self, op: str, *inputs: Value | None, count: int = 1, **attributes: Any) -> Value:
        outputs = [Value() for _ in range(count)]
        old = self.old
        self.nodes.append(
            Node(op, table.own(op), [*inputs], outputs, attributes, old.label, old.guard)
        )
        return outputs[0]


Rule = Callable[[Found, _Replacement], object]
_RULES: dict[str, list[tuple[Pattern, Rule]]] = {}


def _rule(*patterns: Pattern) -> Callable[[Rule], Rule]:
    """Decorates the rule for these patterns. A rule declines a match by adding no node."""

    def add(rule: Rule) -> Rule:
        for pattern in patterns:
            _RULES.setdefault(pattern[0].partition(":")[0], []).append((pattern, rule))
        return rule

    return add


def replacement(node: Node, matcher: Matcher) -> list[Node]:
    for pattern, rule in _RULES.get(node.op, ()):
        for found in matcher.node(pattern, node, {}):
            new = _Replacement(node, matcher)
            rule(found, new)
            if new.nodes:
                new.nodes[-1].outputs = node.outputs
                return new.nodes
    return []


def _square(x: Pattern) -> Pattern:
    return [("Mul", x, x), ("Square", x)]


def _product(a: Pattern, b: Pattern, c: Pattern) -> list[Pattern]:
    return [("Mul", ("Mul", a, b), c), ("Mul", ("Mul", a, c), b), ("Mul", ("Mul", b, c), a)]


def _elementwise(op: str, **attributes: Any) -> Rule:
    return lambda found, new: new.add(op, found["x"], rank=found.get("rank", 0), **attributes)


_rule(("Pow", "x", 2))(_elementwise("Square"))
_rule(("Mul", "x", ("Sigmoid", "x")))(_elementwise("Silu"))

_ERF = ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1)
_CUBE = [("Pow", "x", 3), ("Mul", "x", _square("x"))]
_CUBIC = ("Add", "x", ("Mul", _CUBE, 0.044715))
_TANH = ("Add", ("Tanh", ("Mul", _CUBIC, math.sqrt(2 / math.pi))), 1)
_rule(*_product("x", _ERF, 0.5))(_elementwise("Gelu"))
_rule(*_product("x", _TANH, 0.5))(_elementwise("Gelu", approximate="tanh"))


@_rule(("Choose", "taken", "first", "second"))
def _fixed_branch(found: Found, new: _Replacement) -> None:
    if (taken := number(found["taken"])) is not None:
        new.add("Identity", found["first" if taken else "second"])


def _axes(mean: Node) -> list[int] | None:
    """Returns the axes of a ReduceMean that keeps them, if they are constant."""
    given = mean.inputs[1] if len(mean.inputs) > 1 else None
    axes = mean.attributes.get("axes")
    if given is not None and given.constant is not None:
        axes = given.constant.tolist()
    return axes if axes and mean.attributes.get("keepdims", 1) else None


def _root(x: Pattern) -> Pattern:
    return ("Sqrt", ("Add", ("ReduceMean:squares", _square(x)), "eps"))


@_rule(
    ("Div", "x", _root("x")),
    ("Mul", "x", [("Div", 1, _root("x")), ("Reciprocal", _root("x"))]),
)
def _rms_norm(found: Found, new: _Replacement) -> None:
    axes, eps = _axes(found["squares"]), number(found["eps"])
    if axes and eps is not None and eps >= 0:
        new.add("Normalize", found["x"], axes=axes, epsilon=eps, centred=False)


@_rule(("Normalize:norm", ("Sub", "x", ("ReduceMean:mean", "x"))))
def _layer_norm(found: Found, new: _Replacement) -> None:
    attributes = found["norm"].attributes
    if not attributes["centred"] and attributes["axes"] == _axes(found["mean"]):
        new.add(
            "Normalize", found["x"], *found["norm"].inputs[1:], **attributes | {"centred": True}
        )


@_rule(("Mul", ("Normalize:norm",), "parameter"), ("Add", ("Normalize:norm",), "parameter"))
def _norm_with_parameters(found: Found, new: _Replacement) -> None:
    norm, parameter = found["norm"], found["parameter"]
    is_next = len(norm.inputs) == (1 if new.old.op == "Mul" else 2)
    if is_next and parameter.constant is not None and new.uses[norm.outputs[0]] == 1:
        new.add("Normalize", *norm.inputs, parameter, **norm.attributes)


def _scaled(x: Pattern, name: str) -> Pattern:
    return [("Div", x, f"{name} divisor"), ("Mul", x, f"{name} factor"), x]


_SCORES = _scaled(("MatMul", _scaled("q", "q"), _scaled("k", "k")), "scores")
_SOFTMAX = (
    "Softmax:softmax",
    [("Add", _SCORES, "bias"), ("Where", "hidden", "fill", _SCORES), _SCORES],
)


@_rule(("MatMul", _SOFTMAX, "v"), ("MatMul", ("Where", ("IsNaN", "weights"), 0, _SOFTMAX), "v"))
def _attention(found: Found, new: _Replacement) -> None:
    softmax, scale = found["softmax"], 1.0
    weights = softmax.outputs[0]
    if found.get("weights", weights) is not weights or new.uses[weights] > 1 + ("weights" in found):
        return
    for name, value in found.items():
        if name.endswith((" factor", " divisor")):
            if not (amount := number(value)):
                return
            scale *= amount if name.endswith(" factor") else 1 / amount
    # A score that is replaced by so low a number gets no weight.
    fill = number(found["fill"]) if "fill" in found else -math.inf
    if fill is None or not fill <= -1e30:
        return
    new.add(
        "Attend",
        *map(found.get, ("q", "k", "v", "bias", "hidden")),
        scale=scale,
        fill=fill,
        softmax=softmax.row.function,
        axis=softmax.attributes.get("axis", softmax.row.default("axis")),
        drops_nans="weights" in found,
    )


@_rule(("MatMulInteger", "a", "b"))
def _integer_matmul(found: Found, new: _Replacement) -> None:
    """Splits the op into nodes that prepare each operand, and one that multiplies.

    The weights are then prepared once, as a constant, and products of one input share its node.
    """
    a, b, a_zero, b_zero = [*new.old.inputs, None, None][:4]
    new.add("Signed", a, a_zero, count=2)
    new.add("IntegerWeights", b, b_zero, count=3)
    (a, a_zero), (signed, zero, sums) = (node.outputs for node in new.nodes)
    is_int8 = getattr(found["b"].constant, "dtype", None) is tp.int8
    is_zero = b_zero is None or (b_zero.constant is not None and not tp.any(b_zero.constant))
    new.add("MatMulPrepared", a, a_zero, signed, None if is_int8 and is_zero else zero, sums)


def _is_integer_pair(found: Found, weights_axis: int) -> bool:
    """Whether 8-bit activations have one scale, and the weights one for each output at most."""
    x, w = found["x"], found["w"]
    weights, scales = (value.constant for value in w.inputs[:2])
    if weights is None or scales is None or number(x.inputs[1]) is None:
        return False
    zero = x.inputs[2].constant if len(x.inputs) > 2 else None
    is_by_output = scales.ndim == 1 and w.attributes.get("axis", 1) % weights.ndim == weights_axis
    return (
        zero is not None
        and {zero.dtype, weights.dtype} <= {tp.int8, tp.uint8}
        and scales.dtype is x.inputs[1].constant.dtype is tp.float32
        and not any(each.attributes.get(name) for each in (x, w) for name in _UNUSUAL_SCALES)
        and (scales.size == 1 or is_by_output)
    )


_UNUSUAL_SCALES = ("block_size", "output_dtype")
_PAIR = ("DequantizeLinear:x",), ("DequantizeLinear:w",)


@_rule(("MatMul", *_PAIR), ("Gemm", *_PAIR), ("Conv", *_PAIR))
def _product_of_dequantized(found: Found, new: _Replacement) -> None:
    old = new.old
    (x, x_scale, x_zero, *_), (w, w_scale, w_zero, *_) = ([*found[n].inputs, None] for n in "xw")
    is_conv, options = old.op == "Conv", old.attributes
    is_transposed = is_conv or bool(options.get("transB"))
    is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1 and not options.get("transA")
    if not (is_plain and _is_integer_pair(found, 1 - is_transposed)):
        return
    if is_conv:
        sums = new.add("ConvInteger", x, w, x_zero, w_zero, **options)
    elif found["w"].inputs[0].constant.ndim == 2:
        sums = new.add(
            "MatMulInteger", x, new.add("Transpose", w) if is_transposed else w, x_zero, w_zero
        )
    else:
        return
    scale = new.add("Mul", x_scale, w_scale)
    new.add("Rescale", sums, scale, *old.inputs[2:], channels_first=is_conv)
