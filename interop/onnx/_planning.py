"""Decides where and when each node runs.

Arithmetic on shapes runs on the host while a program is traced, and all else runs on the device.
A value is *known* if the host can compute it from constants and shapes. If a row needs the numbers
of a value that is not known, they must be read from the device, and that ends a program.

Each task gets a *time*, counted from 0. The tasks of an odd time form one jitted program. Those of
an even time run one by one between programs: reads, loops, and ops whose shapes depend on data.
Each task gets the earliest time that it can, so independent reads end a program only once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ._graph import Graph, Node, Value
from ._ops.table import Kind

_TRACEABLE = Kind.TRACED, Kind.LIST


@dataclass(eq=False, slots=True)
class Task:
    """A node, or the read of a value."""

    node: Node | None
    outputs: list[Value]
    on_host: bool  # Where its outputs go.
    from_host: list[Value] = field(default_factory=list)
    from_device: list[Value] = field(default_factory=list)  # The host may have made these too.


def schedule(graph: Graph) -> list[list[Task]]:
    """Returns the tasks of each time."""
    times: list[list[Task]] = []
    on_host: dict[Value, int] = {}
    on_device: dict[Value, int] = {}
    outside: set[Value] = set()  # The results of ops on sequences that ran between programs.
    for task in _tasks(graph):
        ready = [on_host.get(value, 0) for value in task.from_host]
        ready += [on_device.get(value, 0) for value in task.from_device]
        time = max(ready, default=0)
        if _stays_outside(task, on_device, outside):
            outside.update(task.outputs)
            time += time % 2
        else:
            is_traced = task.node and (task.on_host or task.node.row.kind in _TRACEABLE)
            time += time % 2 != bool(is_traced)
        times += ([] for _ in range(time + 1 - len(times)))
        times[time].append(task)
        for value in task.outputs:
            on_device.setdefault(value, time)
            if task.on_host:
                on_host[value] = time
    return times


def _stays_outside(task: Task, made_at: dict[Value, int], outside: set[Value]) -> bool:
    """Whether the task works on a sequence that no program made, and so runs between programs.

    Otherwise each step of a loop that grows a sequence would trace a program and copy all items.
    """
    if (node := task.node) is None:
        return False
    if node.op == "Choose":
        return not outside.isdisjoint(node.inputs[1:])
    items = node.inputs[0] if node.row.kind is Kind.LIST or node.op == "SequenceLength" else None
    return items is not None and items.constant is None and made_at.get(items, 0) % 2 == 0


def _numbers_of(node: Node) -> Iterator[Value]:
    """The values that the node needs on the host, wherever it runs."""
    inputs = node.inputs
    yield from filter(None, [node.guard, *(inputs[i] for i in node.row.numbers if i < len(inputs))])


def _operands_of(node: Node) -> list[Value]:
    operands = [x for i, x in enumerate(node.inputs) if x and i not in node.row.numbers]
    return operands + body.captures() if (body := node.attributes.get("body")) else operands


def _tasks(graph: Graph) -> list[Task]:
    known: set[Value] = set()
    read: set[Value] = set()
    tasks = []
    for node in graph.nodes:
        numbers, operands = list(_numbers_of(node)), _operands_of(node)
        for value in numbers:
            if value.constant is None and value not in known:
                tasks.append(Task(None, [value], True, from_device=[value]))
                known.add(value)
                read.add(value)
        kind = node.row.kind
        is_known = all(value.constant is not None or value in known for value in operands)
        if kind is Kind.SHAPE or (is_known and kind is not Kind.STEPPED):
            known.update(node.outputs)
        must_be_on_host = kind is Kind.SHAPE or (is_known and kind is Kind.DYNAMIC)
        tasks.append(Task(node, node.outputs, must_be_on_host, numbers, operands))

    # Other known values are left to the device unless the host needs them, as they may be large.
    wanted: set[Value] = set()
    for task in reversed(tasks):
        if task.node is not None and task.node.row.kind is not Kind.SHAPE:
            task.on_host |= any(value in wanted and value not in read for value in task.outputs)
            if task.on_host:
                task.from_host += task.from_device
                task.from_device = []
        wanted.update(task.from_host)
    return tasks
