"""What Python makes of a plugin with an op of its own and no 64-bit dtypes."""

import inspect
import subprocess

import numpy as np
import pytest

import tensorplug as tp

SOURCE = r"""
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

static TpError* In(void* s, const TpContext* c, const void* host, TpTensor* t) {
  t->payload = memcpy(malloc(tp_num_bytes(t)), host, tp_num_bytes(t));
  return NULL;
}
static TpError* Out(void* s, const TpContext* c, const TpTensor* t, void* host) {
  memcpy(host, t->payload, tp_num_bytes(t));
  return NULL;
}
static void Free(void* s, void* payload) { free(payload); }

static TpError* Open(TpDevice* device) {
  static const DLDataType kDtypes[] = {{kDLInt, 32, 1}, {kDLFloat, 32, 1}};
  device->dtypes = kDtypes;
  device->num_dtypes = 2;
  return NULL;
}

static TpError* Combine(const TpContext* context, const TpCall* call) {
  TpCall inner = *call;
  inner.op = tp->op_find(call->attrs[0].string);
  inner.num_attrs = 0;
  return tp->run(context, &inner);
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {sizeof kHooks, In, Out, Free};
  static const TpPlugin kPlugin = {sizeof kPlugin, TP_ABI_VERSION, "narrow", &kHooks, .open = Open};
  static const TpOpRow kRow = {sizeof kRow, "narrow.combine(x, y, /, *, by: str = 'add')",
                               "Applies a binary op.", .decompose = Combine};
  tp = runtime;
  *plugin = &kPlugin;
  return tp->op_register(&kRow, NULL);
}
"""


@pytest.fixture(scope="module")
def narrow(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "tensorplug_narrow.so"
    command = ["cc", "-shared", "-fPIC", f"-I{build / 'api'}", "-o", path, "-xc", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return tp.device(tp.load_plugin(path))


def test_its_op_is_a_function(narrow):
    combine = tp.op("narrow.combine")
    assert combine(tp.asarray([1, 2]), 3).tolist() == [4, 5]
    assert combine(tp.asarray([1, 2]), 3, by="multiply").tolist() == [3, 6]
    assert combine.__doc__ == "Applies a binary op."
    assert inspect.signature(combine).parameters["by"].default == "add"


def test_python_numbers_take_the_dtypes_that_it_has(narrow):
    assert narrow.dtypes == (tp.int32, tp.float32)
    assert tp.asarray([1.5], device=narrow).dtype is tp.float32
    assert tp.asarray([1], device=narrow).dtype is tp.int32


def test_a_cast_happens_where_both_dtypes_exist(narrow):
    x = tp.asarray(np.array([1.5]), dtype=tp.float32, device=narrow)
    assert tp.astype(x, tp.float64, device="cpu").tolist() == [1.5]
    assert tp.asarray(np.array([1.5]), device=narrow).dtype is tp.float32
    with pytest.raises(TypeError, match=r"narrow.*complex"):
        tp.asarray(np.array([1.5j], np.complex64), device=narrow)
