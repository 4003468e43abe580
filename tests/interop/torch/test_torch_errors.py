"""Failures on "tp" reach the caller as exceptions that name their cause, and nothing crashes."""

import contextlib
import gc
import weakref

import pytest
import torch

pytestmark = pytest.mark.peers


@pytest.mark.falls_back("aten::linalg_inv_ex on *")
def test_errors_are_pytorchs(where):
    x = torch.ones(2, 3, device=where)
    with pytest.raises(RuntimeError, match=r"broadcast|must match"):
        x + x.t()
    with pytest.raises(IndexError):
        x[torch.tensor([2], device=where)]
    with pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.inv(x[:, :2])


def fail(*args):
    raise KeyError("from a hook")


@pytest.mark.parametrize(
    "attach",
    [
        lambda w, y: y.register_hook(fail),
        lambda w, y: w.register_hook(fail),
        lambda w, y: w.register_post_accumulate_grad_hook(fail),
        lambda w, y: y.grad_fn.register_hook(fail),
        lambda w, y: y.grad_fn.register_prehook(fail),
        lambda w, y: y.grad_fn._raw_saved_self.register_hooks(lambda t: t.detach(), fail),
        lambda w, y: y.register_hook(
            lambda _: torch.autograd.Variable._execution_engine.queue_callback(fail)
        ),
    ],
)
def test_the_exception_of_a_backward_hook_reaches_the_caller(where, attach):
    w = torch.ones(2, device=where, requires_grad=True)
    y = w.sin()
    attach(w, y)
    with pytest.raises(KeyError, match="from a hook"):
        y.sum().backward()


def test_a_failed_backward_pass_frees_its_graph_at_once(where):
    x = torch.ones(2, device=where, requires_grad=True)
    x.register_hook(fail)
    reference = weakref.ref(x)
    gc.disable()
    try:
        with contextlib.suppress(KeyError):
            x.exp().sum().backward()
        del x
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.falls_back("*")
def test_no_method_of_a_tensor_or_a_storage_crashes(run_python):
    """PyTorch's code may take a device to have an allocator, or an address to be mapped."""
    output = run_python("""
        import contextlib, io, re, warnings, torch, tensorplug.torch
        warnings.simplefilter("ignore")
        new = lambda: torch.ones(2, 2, device="tp")
        subjects = [new, lambda: new().untyped_storage(), lambda: new().storage()]
        subjects += [lambda: torch.accelerator, lambda: torch.tp, lambda: torch.Generator("tp")]
        subjects += [lambda: torch.Stream("tp"), lambda: torch.Event("tp")]
        calls = 0
        for make in subjects:
            for name in dir(make()):
                # These take raw pointers or trust their arguments, on the CPU too.
                if re.match("__|.*weak|_expired|_set_cdata|_write_file|_set_from_file", name):
                    continue
                for args in [(), (4,), (make(),), (new(), new()), ("tp",)]:
                    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                        repr(getattr(make(), name)(*args))
                        calls += 1
        for make in (torch.UntypedStorage, torch.TypedStorage):
            for args in [(), (3,), ([1, 2],)]:
                assert make(*args, device="tp").device == torch.device("tp:0")
        for name in ["fbgemm_linear_quantize_weight", "_saturate_weight_to_fp16"]:
            with contextlib.suppress(RuntimeError):
                getattr(torch, name)(new())
        torch.choose_qparams_optimized(new().flatten(), 4, 2, 0.5, 4)
        torch._grid_sampler_2d_cpu_fallback(new()[None, None], new()[None, None], 0, 0, True)
        print(calls)
    """)
    assert int(output) > 500


def test_importing_tensorplug_imports_no_pytorch_and_a_taken_slot_is_named(run_python):
    output = run_python("""
        import sys, tensorplug
        assert "torch" not in sys.modules
        import torch
        torch.utils.rename_privateuse1_backend("npu")
        try:
            import tensorplug.torch
        except ImportError as error:
            print(error)
    """)
    assert "'npu' has taken it" in output


def test_a_gradient_on_pytorchs_own_gpu_names_its_cause():
    def fail(_):
        """As PyTorch 2.11 did on an H200."""
        raise RuntimeError("opt_ready_stream && opt_parent_stream INTERNAL ASSERT FAILED at")

    x = torch.ones((), requires_grad=True)
    x.register_hook(fail)
    with pytest.raises(RuntimeError, match="it has one accelerator in a process"):
        x.backward()


@pytest.mark.parametrize("layer", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_a_convolution_names_the_channels_that_it_needs(layer):
    with pytest.raises(RuntimeError, match=r"6 channels on axis 1.*\(1, 8, 8, 6\)"):
        layer(6, 4, 3, groups=2).to("tp")(torch.ones(1, 8, 8, 6, device="tp"))
