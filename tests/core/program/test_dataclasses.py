"""Dataclasses nest in jit and grad."""

import dataclasses
import functools
from typing import ClassVar

import numpy as np
import pytest

import tensorplug as tp
from python_calls import python_functions_run_by

OPTIONS = [
    {},
    {"frozen": True},
    {"slots": True},
    {"kw_only": True},
    {"eq": False},
    {"frozen": True, "slots": True, "kw_only": True, "eq": False},
]


@dataclasses.dataclass(frozen=True)
class Settings:
    eps: float = 0.5


@pytest.fixture(params=OPTIONS, ids=lambda options: "-".join(options) or "plain")
def model(request):
    @dataclasses.dataclass(**request.param)
    class Layer:
        weight: tp.Tensor
        scale: float = 2.0
        power: int = 2
        name: str = "layer"
        activation: object = tp.positive
        version: ClassVar[int] = 1

    @dataclasses.dataclass(**request.param)
    class Model:
        layers: list
        extra: dict
        settings: Settings

    layers = [Layer(weight=tp.asarray([1.0, 2.0])), Layer(weight=tp.asarray([3.0]), scale=1.0)]
    return Model(layers=layers, extra={"bias": tp.asarray(4.0)}, settings=Settings())


def loss(model):
    assert type(model.settings.eps) is type(model.layers[0].scale) is float
    terms = (one.activation(one.weight**one.power).sum() * one.scale for one in model.layers)
    return sum(terms) + model.extra["bias"] * model.settings.eps


def test_jit_takes_and_returns_them(model):
    traces = []

    @tp.jit
    def step(model):
        traces.append(None)
        layers = [dataclasses.replace(layer, weight=layer.weight + 1) for layer in model.layers]
        return dataclasses.replace(model, layers=layers)

    result = step(step(step(model)))
    assert (type(result), result.settings, len(traces)) == (type(model), model.settings, 1)
    assert [(layer.weight.tolist(), layer.scale) for layer in result.layers] == [
        ([4, 5], 2),
        ([6], 1),
    ]
    result.layers[0] = dataclasses.replace(result.layers[0], name="other")
    assert (step(result).layers[0].name, len(traces)) == ("other", 2)


def test_a_call_like_an_earlier_one_runs_no_python_code(model):
    model = dataclasses.replace(model, settings=None)
    f = tp.jit(lambda model: model.extra["bias"] + 1)
    f(model)
    assert python_functions_run_by(f, model) == (5, [])


def test_only_their_tensors_are_differentiated(model, wrap):
    with tp.GradientTape() as tape:
        tape.watch(model)
        value = loss(model)
    for gradient in (
        wrap(tp.grad(loss))(model),
        tp.grad(wrap(loss))(model),
        tape.gradient(value, model),
    ):
        assert type(gradient) is type(model)
        assert [layer.weight.tolist() for layer in gradient.layers] == [[4, 8], [6]]
        assert gradient.extra["bias"].item() == 0.5
        assert gradient.layers[0].scale is gradient.layers[0].name is gradient.settings.eps is None
    assert tp.jvp(wrap(loss), (model,), (gradient,))[1].item() == 16 + 64 + 36 + 0.25
    tp.check_gradients(wrap(loss), (model,))
    with pytest.raises(TypeError, match="jvp: a float beside tensors in a dataclass is constant"):
        tp.jvp(loss, (model,), (model,))
    with pytest.raises(ValueError, match="jvp: tangents: expected a Model, got int"):
        tp.jvp(loss, (model,), (1,))


@dataclasses.dataclass
class Box:
    value: object


def test_floats_arrays_and_variables_are_differentiated_as_in_a_dict():
    square = tp.grad(lambda box: box.value * box.value)
    assert square(Box(3.0)).value.item() == square(Box(np.asarray(3.0))).value.item() == 6
    assert tp.grad(lambda box: box.value.read() * 5)(Box(tp.Variable(1.0))).value.item() == 5
    assert tp.jit(lambda box: box.value + 1)(Box(np.arange(2))).tolist() == [1, 2]


def test_init_runs_once_and_cached_properties_are_computed_anew(wrap):
    @dataclasses.dataclass
    class Scaled:
        weight: tp.Tensor
        factor: dataclasses.InitVar[float]
        unset: int = dataclasses.field(init=False)

        def __post_init__(self, factor):
            self.weight, self.label = self.weight * factor, "made"

        @functools.cached_property
        def square(self):
            return self.weight**2

    scaled = Scaled(tp.asarray(1.0), 3.0)
    assert scaled.square.item() == 9
    assert wrap(lambda scaled: (scaled.weight, scaled.label))(scaled) == (3, "made")
    assert wrap(tp.grad(lambda scaled: scaled.square))(scaled).weight.item() == 6


def test_a_dataclass_without_tensors_is_passed_itself_and_need_not_be_hashable():
    seen, box = [], Box([2])
    f = tp.jit(lambda x, box: seen.append(box) or x * box.value[0])
    assert [f(tp.asarray(1), each).item() for each in (box, Box([2]), Box([3]))] == [2, 2, 3]
    assert len(seen) == 2
    assert seen[0] is box
    tp.jit(lambda x: tp.host_call(lambda x, box: setattr(box, "value", int(x)), x, box))(
        np.ones(())
    )
    assert box.value == 1


def test_a_dataclass_that_is_hashed_by_identity_keeps_its_numpy_arrays():
    @dataclasses.dataclass(eq=False)
    class Model:
        weight: tp.Tensor
        table: np.ndarray

    f = tp.jit(lambda model: model.weight * np.sqrt(model.table).item())
    assert f(Model(tp.asarray(2.0), np.asarray(9.0))).item() == 6


def test_a_dataclass_that_cannot_nest():
    @dataclasses.dataclass(eq=False)
    class Node:
        weight: tp.Tensor
        other: object = None

    f, node = tp.jit(lambda node: node.weight + 1), Node(tp.asarray(1))
    for other in {1}, [node, node]:
        node.other = other
        assert f(node).item() == 2
        assert tp.jit(lambda box: box.value[0].weight + box.value[1])(Box([node, node.weight])) == 2
    with pytest.raises(TypeError, match="holds a set"):
        f(Box([tp.ones(1), {1}]))
    loop = Box(None)
    loop.value = [loop, loop]
    with pytest.raises(ValueError, match="contains itself"):
        f(loop)
