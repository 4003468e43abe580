"""Turns ONNX's protocol buffers into a graph, and refuses at once all that we cannot run."""

from __future__ import annotations

import functools
import itertools
import random
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

import tensorplug as tp
from tensorplug._frontend.narrowing import held_dtypes

from . import _arrays
from ._graph import Graph, Node, Value
from ._loading import array_of
from ._ops import table
from ._ordering import in_order

OLDEST_OPSET = 7
_MAX_NESTING = 64
_MAX_NODES = 1 << 20
_DTYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype"}
# Weights of these dtypes are widened, if only DequantizeLinear reads them.
_NARROW_INTEGERS = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8, "uint2": np.uint8}


@dataclass
class _Scope:
    """The state for reading the nodes of one graph, branch or function."""

    opsets: dict[str, int]
    nodes: list[Node] = field(default_factory=list)  # The nodes that were read so far.
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    guard: Value | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # A function's attributes.
    caller: str = ""  # The label of the node that called the function.
    depth: int = 0

    def inner(self, **changes: Any) -> _Scope:
        if self.depth == _MAX_NESTING:
            raise ValueError(f"graphs and functions nest more than {_MAX_NESTING} deep")
        return replace(self, **{"values": self.values.new_child(), **changes}, depth=self.depth + 1)

    def find(self, name: str, user: str) -> Value | None:
        try:
            return self.values[name] if name else None
        except KeyError:
            raise ValueError(f"{user} reads {name!r}, which nothing in the model makes") from None

    def add(self, op: str, inputs: list[Value | None], label: str, **attributes: Any) -> Value:
        """Adds one of our own ops."""
        row = table.own(op)
        self.nodes.append(Node(op, row, inputs, [Value()], attributes, label, self.guard))
        return self.nodes[-1].outputs[0]


class Reader:
    """Reads one model. `path` is that of its file, if it came from one."""

    def __init__(self, device: tp.Device, path: str | None, functions: Iterable[Any]) -> None:
        self._device, self._path = device, path
        self._dtypes = held_dtypes(device)
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._lacking: dict[str, list[str]] = {}  # For each thing that we lack, who needs it.
        self._narrow: dict[Value, str] = {}
        self._count = 0

    def model(
        self, model: Any, arrays: Mapping[str, Any], overridden: Collection[str] = ()
    ) -> Graph:
        """The graph's inputs are those with no initializer, and those that are `overridden`."""
        opsets = _opsets(model)
        newest = onnx.defs.onnx_opset_version()
        if not OLDEST_OPSET <= opsets.get("", newest) <= newest:
            raise NotImplementedError(
                f"the model has opset {opsets['']}, and we run {OLDEST_OPSET} to {newest}; "
                "onnx.version_converter can change it"
            )
        for kind, infos in ("input", model.graph.input), ("output", model.graph.output):
            for info in infos:
                self._check_type(info.type, f"{kind} {info.name!r}")
        scope = _Scope(opsets)
        for name, array in arrays.items():
            if name not in overridden:
                scope.values[name] = value = Value(_arrays.from_numpy(array, constant=True))
                self._dtype(_arrays.CODES[value.constant.dtype], f"weight {name!r}")
        graph = self._graph(model.graph, scope, {*overridden, *arrays})
        graph.outputs = [scope.add("Output", [value], "an output") for value in graph.outputs]
        self._refuse()
        return graph

    def function(self, body: Any, call: Any, opsets: dict[str, int]) -> Graph:
        """Returns the graph of a function's body, for the attributes of the node that calls it."""
        scope, inputs = _Scope(opsets), [Value() if name else None for name in call.input]
        outputs = self._call(body, call, inputs, scope, call.op_type)
        self._refuse()
        return Graph(list(filter(None, inputs)), scope.nodes, outputs)

    def _refuse(self) -> None:
        if self._lacking:
            lines = (f"  {what}: {', '.join(places)}" for what, places in self._lacking.items())
            raise NotImplementedError("\n".join(["the model needs what we lack:", *lines]))

    def _lack(self, what: str, place: str) -> None:
        self._lacking.setdefault(what, []).append(place)

    def _dtype(self, code: int, place: str) -> tp.DType | None:
        dtype = _arrays.DTYPES.get(code)
        if dtype not in self._dtypes:
            where = "" if dtype is None else f" on {self._device}"
            self._lack(f"the dtype {_arrays.name_of(code)}{where}", place)
        return dtype

    def _check_type(self, proto: Any, place: str) -> None:
        kind = proto.WhichOneof("value")
        if kind in ("sequence_type", "optional_type"):
            self._check_type(getattr(proto, kind).elem_type, place)
        elif kind not in ("tensor_type", None):
            self._lack(f"values of {kind}", place)
        elif proto.tensor_type.elem_type:
            self._dtype(proto.tensor_type.elem_type, place)

    def _constant(self, proto: Any, place: str) -> Value:
        code = getattr(proto, "values", proto).data_type  # A sparse tensor has `values`.
        name = _arrays.name_of(code)
        if name in _NARROW_INTEGERS:
            array = array_of(proto, self._path, place).astype(_NARROW_INTEGERS[name])
            value = Value(_arrays.from_numpy(array, constant=True))
            self._narrow[value] = name
            return value
        if self._dtype(code, place) is None:
            return Value()
        return Value(_arrays.from_numpy(array_of(proto, self._path, place), constant=True))

    def _graph(self, proto: Any, scope: _Scope, unread: Collection[str] = ()) -> Graph:
        for each in (*proto.initializer, *proto.sparse_initializer):
            name = getattr(each, "values", each).name
            if name not in unread:
                scope.values[name] = self._constant(each, f"weight {name!r}")
        inputs = {
            each.name: Value() for each in proto.input if each.name not in scope.values.maps[0]
        }
        scope.values.update(inputs)
        self._nodes(proto.node, scope)
        outputs = [scope.find(each.name, "an output") or Value() for each in proto.output]
        return Graph(list(inputs.values()), scope.nodes, outputs)

    def _nodes(self, protos: Sequence[Any], scope: _Scope) -> None:
        self._count += len(protos)
        if self._count > _MAX_NODES:
            raise ValueError(
                f"the model has more than {_MAX_NODES:,} nodes, with functions inlined"
            )
        for proto in in_order(protos):
            names = proto.output[:]
            if not isinstance(proto.op_type, str) or not isinstance(proto.domain, str):
                raise ValueError(f"the name of the op {proto.op_type!r} is not text")
            label = scope.caller or f"{proto.op_type} node {proto.name or ''.join(names[:1])!r}"
            inputs = [scope.find(name, label) for name in proto.input]
            outputs = self._node(proto, inputs, scope, label)
            if any(names[len(outputs) :]):
                raise ValueError(f"{label} has {len(names)} outputs, but gives {len(outputs)}")
            scope.values.update(zip(names, outputs, strict=False))

    def _node(
        self, proto: Any, inputs: list[Value | None], scope: _Scope, label: str
    ) -> list[Value]:
        domain, op = _domain(proto.domain), proto.op_type
        if self._functions and (body := self._functions.get((proto.domain, op, proto.overload))):
            return self._call(body, proto, inputs, scope, label)
        given = _attributes(proto, scope)
        version = scope.opsets.get(domain, 0)
        row, schema = _look_up(domain, op, version)
        for name, kind in _attribute_types(schema).items():
            if name in given and given[name].type != kind:
                expected = AttributeProto.AttributeType.Name(kind)
                raise ValueError(f"the attribute {name} of {label} must have the type {expected}")
        if (domain, op) == ("", "Constant") and len(given) == 1:
            return [self._literal(given.popitem()[1], label)]
        if (domain, op) == ("", "If") and given.keys() == {"then_branch", "else_branch"}:
            return self._branches(inputs, given, scope, label)
        if self._narrow and op != "DequantizeLinear":
            for value in self._narrow.keys() & inputs:
                self._lack(f"the dtype {self._narrow[value]}", label)

        outputs = [Value() for _ in range(_without_trailing_gaps(proto.output))]
        del inputs[_without_trailing_gaps(inputs) :]
        if row is not None:
            attributes = {
                name: self._attribute(name, each, scope, label) for name, each in given.items()
            }
            if "body" in given:
                attributes["declared"] = list(map(_declared, given["body"].g.output))
            if "outputs" in row.parameters:
                attributes["outputs"] = len(outputs)
            if row.is_random:
                seeds = random.Random(attributes.pop("seed", None))
                inputs.insert(0, scope.add("NextSeed", [], label, seeds=seeds))
            if mistake := row.mistake(len(inputs), tuple(attributes)):
                self._lack(f"{op} with these inputs and attributes ({mistake})", label)
            elif schema is not None and (unknown := given.keys() - _attribute_types(schema)):
                self._lack(f"{op} with the attribute {min(unknown)} in opset {version}", label)
            elif row.lacks and (what := row.lacks([*map(bool, inputs)], attributes)):
                self._lack(f"{op} with {what}", label)
            scope.nodes.append(Node(op, row, inputs, outputs, attributes, label, scope.guard))
        elif schema is not None and schema.has_context_dependent_function:
            call = helper.make_node(op, proto.input[: len(inputs)], proto.output, domain=domain)
            call.attribute.extend(_renamed(name, each) for name, each in given.items())
            return self._call_when_typed(schema, call, inputs, scope, label)
        elif schema is not None and schema.has_function:
            body = schema.get_function_with_opset_version(schema.function_opset_versions[0])
            return self._call(onnx.FunctionProto.FromString(body), proto, inputs, scope, label)
        else:
            self._lack(f"the op {f'{domain}.{op}'.lstrip('.')} of opset {version}", label)
        return outputs

    def _attribute(self, name: str, proto: Any, scope: _Scope, label: str) -> Any:
        value = helper.get_attribute_value(proto)
        if proto.type == AttributeProto.GRAPH:
            return self._graph(value, scope.inner(nodes=[], guard=None))
        if proto.type == AttributeProto.TENSOR:
            return self._constant(value, label).constant
        if proto.type == AttributeProto.STRING:
            return value.decode(errors="replace")
        if proto.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        if name in _DTYPE_ATTRIBUTES:
            return self._dtype(value, label) if value else None
        return value

    def _literal(self, attribute: Any, label: str) -> Value:
        value = helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            return Value(tp.asarray(value, dtype=tp.float32, device="cpu"))
        if attribute.type in (AttributeProto.INT, AttributeProto.INTS):
            return Value(tp.asarray(value, dtype=tp.int64, device="cpu"))
        is_text = attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS)
        return self._constant(
            TensorProto(data_type=TensorProto.STRING) if is_text else value, label
        )

    def _branches(
        self, inputs: list[Value | None], given: dict[str, Any], scope: _Scope, label: str
    ) -> list[Value]:
        """Both branches join the enclosing graph, with guards on their nodes."""
        taken = [scope.add("Is", inputs[:1], label, wanted=each) for each in (True, False)]
        results = [
            self._graph(given[name].g, scope.inner(guard=guard)).outputs
            for name, guard in zip(("then_branch", "else_branch"), taken, strict=True)
        ]
        if len(results[0]) != len(results[1]):
            raise ValueError(f"the branches of {label} differ in their numbers of outputs")
        pairs = zip(*results, strict=True)
        return [scope.add("Choose", [taken[0], *pair], label) for pair in pairs]

    def _call(
        self, body: Any, call: Any, inputs: list[Value | None], scope: _Scope, label: str
    ) -> list[Value]:
        schema = _look_up(_domain(call.domain), call.op_type, scope.opsets.get(call.domain, 0))[1]
        defaults = [each.default_value for each in schema.attributes.values()] if schema else []
        arguments = {each.name: each for each in (*defaults, *body.attribute_proto) if each.name}
        inner = scope.inner(
            opsets=scope.opsets | _opsets(body),
            values=ChainMap(dict(itertools.zip_longest(body.input, inputs))),
            arguments=arguments | _attributes(call, scope),
            caller=label if schema else "",
        )
        self._nodes(body.node, inner)
        return [inner.find(name, label) or Value() for name in body.output[: len(call.output)]]

    def _call_when_typed(
        self, schema: Any, call: Any, inputs: list[Value | None], scope: _Scope, label: str
    ) -> list[Value]:
        """For a standard op whose body depends on the types of its inputs."""
        read = functools.partial(_read_typed, self._device, schema, call, scope.opsets)
        outputs = [Value() for _ in call.output]
        row, attributes = table.own("Call"), {"read": read}
        scope.nodes.append(Node("Call", row, inputs, outputs, attributes, label, scope.guard))
        return outputs


def _read_typed(
    device: tp.Device, schema: Any, call: Any, opsets: dict[str, int], types: Sequence[bytes]
) -> Graph:
    body = schema.get_context_dependent_function_with_opset_version(
        schema.context_dependent_function_opset_versions[0],
        call.SerializeToString(),
        list(types),
    )
    if not body:
        raise ValueError("ONNX does not define it for these inputs and attributes")
    return Reader(device, None, ()).function(onnx.FunctionProto.FromString(body), call, opsets)


@functools.lru_cache(maxsize=4096)
def _look_up(domain: str, op: str, version: int) -> tuple[table.Row | None, Any]:
    """Returns our row for the op and ONNX's schema, each if there is one."""
    schema = (
        onnx.defs.get_schema(op, version, domain) if onnx.defs.has(op, version, domain) else None
    )
    return None if domain == table.OWN else table.find(domain, op, version), schema


@functools.lru_cache(maxsize=4096)
def _attribute_types(schema: Any) -> dict[str, int]:
    return {name: int(each.type) for name, each in schema.attributes.items()} if schema else {}


def _declared(info: Any) -> tuple[list[int], tp.DType]:
    """Returns a tensor's shape and dtype as the model declares them, with 0 for what is open."""
    kind = info.type.tensor_type
    dims = [max(dim.dim_value, 0) for dim in kind.shape.dim]
    return dims, _arrays.DTYPES.get(kind.elem_type, tp.float32)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(proto: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in proto.opset_import}


def _without_trailing_gaps(items: Sequence[Any]) -> int:
    count = len(items)
    while count and not items[count - 1]:
        count -= 1
    return count


def _attributes(node: Any, scope: _Scope) -> dict[str, Any]:
    """In a function, an attribute may stand for one of the call's, which may be left out."""
    return {
        each.name: scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.attribute
        if not each.ref_attr_name or each.ref_attr_name in scope.arguments
    }


def _renamed(name: str, attribute: Any) -> Any:
    copy = AttributeProto.FromString(attribute.SerializeToString())
    copy.name = name
    return copy
