"""Runs PyTorch's own samples of ops, modules and optimizers on a device, against PyTorch's CPU.

    python pytorch_suites.py ops:cpu:float32 errors:copyonly:float32 --only add 'linalg.*'

A run is SUITE:DEVICE:DTYPE. It prints a line of JSON for each entry. This is a process of its own,
since importing PyTorch's test code changes PyTorch's settings.
"""

import argparse
import copy
import fnmatch
import functools
import itertools
import json
import random
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch.testing._internal import common_methods_invocations as op_samples
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map

import tensorplug as tp
import tensorplug.torch

sys.path.insert(0, str(Path(__file__).parents[2] / "harness"))

from comparison import CPU, Traced, compare, moved

import xla_cpu
from paths import BUILD

# The wrapper restores the generator's state, by which `compare` knows that an op drew from it.
op_samples.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

UNSET = ("*empty*", "resize_*")
# The samples say how to take away the signs of vectors, which are arbitrary.
UP_TO_SIGN = ("svd", "linalg.svd", "linalg.eigh")
# These may give the index of any of several equal elements, which dtypes but float32 have.
ANY_OF_EQUALS = ("topk", "kthvalue", "mode", "msort", "median", "nanmedian", "masked.median")


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def call_op(info, op, arguments, device):
    x, args, kwargs = arguments
    if info.is_factory_function or not any(map(torch.is_tensor, tree_leaves(arguments))):
        kwargs = {**kwargs, "device": device} if info.name != "broadcast_shapes" else kwargs
    if info.name in ("sort", "argsort") and not args:  # Else equal elements come in any order.
        kwargs = {**kwargs, "stable": True}
    if info.name == "tensor_split":  # It wants its indices there.
        args = [each.cpu() if torch.is_tensor(each) else each for each in args]
    return op(x, *args, **kwargs)


def with_out(op):
    def call(*args, **kwargs):
        out = tree_map(lambda x: x.new_empty(0), op(*args, **kwargs))
        op(*args, **kwargs, out=out)
        return out

    return call


def op_case(info, sample, dtype, target):
    arguments = (sample.input, sample.args, sample.kwargs)
    name, for_gradient = info.full_name, sample.output_process_fn_grad

    def function(op, arguments, device):
        results = call_op(info, op, arguments, device)
        if name in UP_TO_SIGN:
            return for_gradient(results)
        if name in ANY_OF_EQUALS and (dtype is not torch.float32 or name == "mode"):
            return tree_leaves(results)[0].detach()
        return results

    options = {"only_types": matches(name, UNSET)}
    if name not in UP_TO_SIGN:
        options["for_gradient"] = for_gradient
    ran = compare(functools.partial(function, info.op), arguments, target, **options)
    if isinstance(target, torch.device):
        plain = tree_map(lambda x: x.detach() if torch.is_tensor(x) else x, arguments)
        if info.inplace_variant and not sample.broadcasts_input:
            compare(functools.partial(function, info.inplace_variant), plain, target, **options)
        if info.supports_out and name not in UP_TO_SIGN:
            compare(functools.partial(function, with_out(info.op)), plain, target, **options)
    return ran


def op_cases(info, dtype, target):
    if dtype in info.supported_dtypes("cpu"):
        differentiable = dtype in info.supported_backward_dtypes("cpu")
        for sample in info.sample_inputs("cpu", dtype, differentiable, set_seed=False):
            yield functools.partial(op_case, info, sample, dtype, target)


def error_case(info, sample, target):
    arguments = (sample.input, sample.args, sample.kwargs)
    for device in (CPU, target):
        try:
            call_op(info, info.op, moved(arguments, device), device)
        except Exception:
            continue
        assert device is CPU, "it answered where PyTorch's CPU refuses"
        return False
    return True


def error_cases(info, dtype, target):
    """Bad arguments, which must be refused."""
    if info.error_inputs_func:
        for error in info.error_inputs("cpu", set_seed=False):
            yield functools.partial(error_case, info, error.sample_input, target)


def module_case(info, sample, training, dtype, target):
    made, given = sample.constructor_input, sample.forward_input
    module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
    if info.is_lazy:
        module(*given.args, **given.kwargs)

    def function(arguments, device):
        state, args, kwargs = arguments
        return torch.func.functional_call(copy.deepcopy(module).to(device), state, args, kwargs)

    state = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    return compare(function, (state, given.args, given.kwargs), target)


def module_cases(info, dtype, target):
    for training in (True, False) if info.train_and_eval_differ else (True,):
        for sample in info.module_inputs_func(info, "cpu", dtype, True, training):
            if sample.forward_input is not None:
                yield functools.partial(module_case, info, sample, training, dtype, target)


def optimizer_case(info, options, dtype, target):
    """A few steps on a small least-squares problem."""

    def function(arguments, device):
        parameters, x = arguments
        parameters = [each.requires_grad_() for each in parameters]
        optimizer = info.optim_cls(parameters, **copy.deepcopy(options))

        def loss():
            optimizer.zero_grad()
            value = (x @ parameters[0] + parameters[1] - 1).square().mean()
            value.backward()
            for each in parameters if info.only_supports_sparse_grads else ():
                each.grad = each.grad.to_sparse()
            return value

        for _ in range(1 if info.step_requires_closure else 4):
            optimizer.step(loss)
        return [each.detach() for each in parameters]

    weight, bias, x = (torch.randn(shape, dtype=dtype) for shape in ((4, 3), (1, 3), (8, 4)))
    return compare(function, ([weight, bias], x), target)


def optimizer_cases(info, dtype, target):
    forms = [{}] + [{form: True} for form in info.supported_impls if form != "differentiable"]
    for sample, form in itertools.product(info.optim_inputs_func(device="cpu", dtype=dtype), forms):
        yield functools.partial(optimizer_case, info, sample.kwargs | form, dtype, target)


SUITES = {
    "ops": ({info.full_name: info for info in op_samples.op_db}, op_cases),
    "errors": ({info.full_name: info for info in op_samples.op_db}, error_cases),
    "modules": ({info.name: info for info in module_db}, module_cases),
    "optimizers": ({info.name: info for info in optim_db}, optimizer_cases),
}


def target_of(name):
    if name == "traced":
        return Traced()
    kind = name.partition("(")[0]
    if kind in ("copyonly", "chip"):
        tp.load_plugin(BUILD / "tests" / "fixtures" / f"tensorplug_{kind}.so")
    return tensorplug.torch.device(xla_cpu.spec() if name == "pjrt" else name)


def run_entry(cases, options):
    torch.manual_seed(0)
    random.seed(0)
    cases = list(enumerate(cases))
    if options.samples and len(cases) > options.samples:
        cases = random.sample(cases, options.samples)
    before = Counter(tp.fallback_counts())
    compared, failures = 0, []
    for index, case in cases:
        torch.manual_seed(index)
        try:
            compared += case()
        except Exception as error:
            failures.append(f"sample {index}: {type(error).__name__}: {error}"[:400])
            if options.verbose and len(failures) <= options.verbose:
                print(str(case.args[1])[:1500], file=sys.stderr)
                traceback.print_exc(limit=-5)
    kernels = {op for op, _ in Counter(tp.fallback_counts()) - before if "::" in op}
    return cases and {"compared": compared, "failures": failures, "cpu_kernels": sorted(kernels)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--only", nargs="+", default=["*"], help="shell patterns of entries")
    parser.add_argument("--samples", type=int, help="so many of each entry, chosen by a seed")
    parser.add_argument("--stride", type=int, default=1, help="one entry in so many")
    parser.add_argument("--verbose", type=int, default=0, help="explains so many failures of each")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for offset, run in enumerate(options.runs):
        suite, device, dtype = run.split(":")
        entries, cases_of = SUITES[suite]
        target = target_of(device)
        for name in list(entries)[offset % options.stride :: options.stride]:
            if matches(name, options.only):
                cases = cases_of(entries[name], getattr(torch, dtype), target)
                if outcome := run_entry(cases, options):
                    print(json.dumps({"run": run, "entry": name, **outcome}), flush=True)


if __name__ == "__main__":
    main()
