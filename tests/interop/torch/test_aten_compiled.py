"""What rows must do in a program, which drops unused results and cannot catch an exception."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytestmark = pytest.mark.peers


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="tensorplug", fullgraph=True)


def count_if_positive(x, calls):
    calls.add_(1)
    torch._assert_async((x > 0).all(), "it must be positive")
    return x + 1


def test_an_assertion_is_checked_at_each_call(where):
    function, calls = compiled(count_if_positive), torch.zeros((), device=where)
    assert function(torch.ones(2, device=where), calls).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="it must be positive"):
        function(torch.zeros(2, device=where), calls)
    assert calls.item() == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        pytest.param(
            lambda i: F.one_hot(i, 3),
            "one_hot|Class values",
            marks=pytest.mark.xfail(
                torch.__version__ < "2.12", reason="its own tracing drops the check", strict=True
            ),
        ),
        (lambda i: 6 // (i + 1), "ZeroDivisionError"),
        (lambda i: F.embedding(i, torch.eye(3, device=i.device)), "must not be negative"),
        (lambda i: i.float().multinomial(1), "probabilities must be"),
        (lambda i: torch.linalg.inv_ex((i + 1.0)[None])[1], "singular"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(where, function, message):
    function = compiled(function)
    function(torch.tensor([1], device=where))
    with pytest.raises(RuntimeError, match=message):
        function(torch.tensor([-1], device=where))


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_log_sums_of_attention_over_several_blocks(is_causal):
    def attend(q, k, mask):
        op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return op(q, k, k, 0.0, is_causal, attn_mask=mask)

    torch.manual_seed(0)
    arguments = torch.randn(1, 2, 600, 4), torch.randn(1, 2, 530, 4), torch.randn(1, 1, 600, 530)
    assert_close(compiled(attend)(*arguments), attend(*arguments))


def test_a_range_of_integers_with_a_float_step(where):
    function = compiled(lambda x: x + torch.arange(0, 6, 2.0, dtype=torch.int64, device=x.device))
    assert function(torch.tensor(1, device=where)).tolist() == [1, 3, 5]
