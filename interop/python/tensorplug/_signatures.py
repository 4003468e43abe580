"""The Python signature of a row of the op table, for `inspect` and the stubs."""

from inspect import Parameter, Signature

# By TpKind.
_ANNOTATIONS = {
    1: "bool",
    2: "SupportsIndex",
    3: "float",
    4: "SupportsIndex | Sequence[SupportsIndex | None]",
    5: "DTypeLike",
    6: "str",
    7: "float",
    16: "Operand",
    17: "Sequence[Operand]",
    18: "Operand",
    19: "Operand",
    20: "Operand",
}
# The TP_PARAM_ flags.
_OPTIONAL, _POSITIONAL_ONLY, _KEYWORD_ONLY = 1, 2, 4


def _parameter(name: str, annotation: str, flags: int, default: object) -> Parameter:
    if not flags & _OPTIONAL:
        default = Parameter.empty
    elif default is None:
        annotation += " | None"
    parameter = Parameter(
        name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )
    if flags & _POSITIONAL_ONLY:
        return parameter.replace(kind=Parameter.POSITIONAL_ONLY)
    if flags & _KEYWORD_ONLY:
        return parameter.replace(kind=Parameter.KEYWORD_ONLY)
    return parameter


def signature(
    params: list[tuple[str, int, int, object]], takes_device: bool, num_results: int
) -> Signature:
    """Takes the name, kind, flags and default of each TpParam."""
    parameters = [
        _parameter(name, _ANNOTATIONS[kind], flags, default)
        for name, kind, flags, default in params
    ]
    if takes_device:
        parameters.append(_parameter("device", "Device | str", _OPTIONAL | _KEYWORD_ONLY, None))
    result = "Tensor" if num_results == 1 else "tuple[Tensor, ...]"
    return Signature(parameters, return_annotation=result)
