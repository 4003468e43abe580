"""The device `verify` names the line of a PyTorch model whose kernel is wrong."""

import pytest
import torch
from torch.testing import assert_close

import tensorplug.torch
from verify_reports import line_of, report_of, shell

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:tensorplug cannot compile")]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 1536), torch.nn.Linear(1536, 4)

    def project(self, x):
        return self.down(x)

    def forward(self, x):
        return self.project(self.up(x).relu()).softmax(-1)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_it_names_a_matmul_that_is_wrong_only_when_deep(compiled, chip):
    device = tensorplug.torch.device("verify(chip(fault=deep_matmul))")
    model = Model().to(device)
    run = torch.compile(model, backend="tensorplug") if compiled else model
    report = report_of(run, torch.randn(3, 8).to(device))
    assert report["op"] == "matmul(float32[3, 1536], float32[1536, 4]) -> float32[3, 4]"
    assert line_of(Model.project) in report["headline" if compiled else "line"]
    assert shell(report["check"]).returncode == 1


def test_it_names_a_fault_in_the_backward_pass(chip):
    def backward(loss):
        loss.backward()

    device = tensorplug.torch.device("verify(chip(fault=deep_matmul))")
    loss = torch.nn.Linear(4, 2).to(device)(torch.randn(1100, 4).to(device)).sum()
    report = report_of(backward, loss)
    assert "1100" in report["op"]
    assert report["line"] == line_of(backward)


def test_on_cpu_gets_the_model_past_the_fault(chip):
    model, x = Model(), torch.randn(3, 8)
    expected = model(x)
    device = tensorplug.torch.device("verify(chip(fault=deep_matmul), on_cpu=matmul)")
    assert_close(model.to(device)(x.to(device)).cpu(), expected)
