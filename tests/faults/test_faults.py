"""The conformance kit blames each planted fault on the right rule, and no device without one."""

import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from mpi_jobs import mpirun
from paths import BUILD, ROOT

TESTS = BUILD / "tests"
KIT = TESTS / "conformance" / "tensorplug-check"
BUILT = TESTS / "faults"


@pytest.fixture(autouse=True)
def _find_the_fixture_plugins(monkeypatch):
    monkeypatch.setenv("TENSORPLUG_PATH", f"{BUILT}:{TESTS / 'fixtures'}:{TESTS / 'examples'}")


def entry(variant):
    return str(BUILT / f"entry_{variant}.so")


def faulty(fault):
    return f"faulty(fault={fault})"


def pair(fault):
    return f"pair(cpu, cpu, fault={fault})"


def pooled(fault):
    return f"pooled(fault={fault})"


def compiler(fault):
    return f"compiler(fault={fault})"


# The device, the case that catches its fault, the rule, and words of the report.
FAULTS = [
    (entry("missing_hook"), "loading.open", "1.1", "deallocate is missing"),
    (entry("future_abi"), "loading.open", "1.1", "built for ABI 2.0"),
    (entry("linked"), "loading.imports", "1.2", "an import of tp_runtime"),
    (entry("eager_op"), "loading.older_runtime", "1.3", "ended in tp_plugin_entry"),
    (entry("size_check"), "loading.newer_runtime", "1.4", "TpRuntime has changed"),
    (entry("echoed_abi"), "loading.newer_runtime", "1.4", "the oldest version"),
    (faulty("size_check"), "loading.longer_structs", "1.4", "TpCall has changed"),
    (faulty("opens_once"), "loading.reopen", "1.5", "the device is busy"),
    (faulty("unknown_flag"), "loading.description", "1.5", "0x80000007"),
    (pooled("first_ordinal"), "device.ordinals", "1.6", ":1"),
    (pooled("first_ordinal"), "op.add/float32", "1.6", "add, on pooled(fault=first_ordinal):1"),
    (entry("crash"), "loading.open", "2.1", "ended in tp_plugin_entry: signal 6"),
    (faulty("crash"), "op.add/float32", "2.1", "ended in a kernel: signal 11"),
    (faulty("exit"), "op.add/float32", "2.1", "exit status 0"),
    (faulty("exit_crash"), "loading.exit", "2.1", "signal 6"),
    (faulty("hang"), "op.add/float32", "2.2", "a hang of 2 s in a kernel"),
    (faulty("unchecked_malloc"), "ownership.out_of_memory", "2.3", "set no payload"),
    (faulty("leak"), "ownership.payloads", "3.1", "a leak of"),
    (faulty("double_free"), "copy.round_trip", "3.1", "ended in deallocate"),
    (faulty("kept_input"), "op.add/float32", "3.2", "still alive"),
    (faulty("kept_input"), "loading.reopen", "3.2", "still holds itself"),
    (faulty("scratch_leak"), "op.maximum/float32", "3.2", "a leak of"),
    (pair("leaked_part"), "copy.large", "3.2", "1 still alive"),
    (faulty("failure_leak"), "ownership.failed_kernel", "3.3", "a leak of"),
    (pair("failure_leak"), "ownership.failed_component", "3.3", "1 still alive"),
    (faulty("rising_figures"), "ownership.memory_figures", "3.4", "in_use back at"),
    (faulty("whole_words"), "copy.round_trip", "4.1", "bool["),
    (faulty("kept_host"), "copy.host_borrowed", "4.2", "[3]"),
    (faulty("overrun"), "copy.host_bounds", "4.3", "a write at byte 1"),
    (faulty("dense_peer"), "copy.peer", "4.4", "on the CPU"),
    (faulty("latin_1"), "copy.summarize", "4.5", r"\xb5"),
    ("ranged(fault=offset_16)", "copy.read_range", "4.6", "1 elements from 69998 on"),
    ("ranged(fault=cleared_word)", "copy.write_range", "4.7", "elements from"),
    ("ranged(fault=stored_shape)", "copy.any_shape", "4.8", "of shape (5, 6)"),
    (faulty("wrong_shape"), "op.add/float32", "5.1", "gave shape"),
    (faulty("imprecise"), "op.add/float32", "5.2", "x1 = float32[] "),
    (faulty("index_16"), "op.add/float32", "5.2", "at element 65536"),
    (faulty("index_16"), "time.chain", "5.2", "see op.add/float32"),
    (faulty("broadcast_16"), "op.add/float32", "5.2", "at element 65536"),
    (faulty("naive_softmax"), "op.nn.softmax/float32", "5.2", "nan, in float32[1]"),
    (faulty("written_input"), "gradient.eager", "5.2", "transformer block"),
    (pooled("tf32"), "op.wide_matmul/float32", "5.2", "see op.matmul/float32"),
    (faulty("imprecise"), "loading.reopen", "5.2", "see op.add/float32"),
    (pooled("tf32"), "op.matmul/float32", "5.2", "declares TP_DEVICE_TF32_PRODUCTS"),
    (pooled("bfloat16, declares=tf32"), "op.matmul/float32", "5.2", "TP_DEVICE_BFLOAT16_PRODUCTS"),
    (pooled("flush"), "op.add/float32", "5.3", "declares TP_DEVICE_FLUSHES_SUBNORMALS"),
    (faulty("lost_nan"), "op.maximum/float32", "5.3", "expected: nan"),
    (faulty("lost_zero_sign"), "op.add/float32", "5.3", "expected: -0 "),
    (faulty("written_input"), "op.add/float32", "5.4", "x2 = float32[] "),
    (faulty("any_donation"), "op.add/float32", "5.4", "donated"),
    (faulty("cleared_donation"), "op.add/float32", "5.5", "donated"),
    (pooled("whole_vectors"), "op.add/float32", "5.6", "beside the result"),
    (pooled("denied_views"), "device.sub_buffers", "5.7", "x, after x[1:3] was donated"),
    (pooled("weak_view"), "device.sub_buffers", "5.7", "its memory reused"),
    (pooled("wide_indices"), "device.int32_indices", "5.8", "indices = int32[6]"),
    (faulty("ignored_strides"), "op.copy/float32", "6.1", "x = float32[2] "),
    (faulty("ignored_offset"), "op.copy/float32", "6.1", "offset"),
    (faulty("overlap"), "strides.assign", "6.2", "x[1:] = x[:-1]"),
    (faulty("early_read"), "time.chain", "7.1", "without a wait"),
    (faulty("early_read"), "op.add/float32", "7.1", "x1 = "),
    (faulty("reordered"), "time.write_after_read", "7.1", "then a write"),
    (faulty("early_free"), "time.released_inputs", "7.2", "released at once"),
    (faulty("lost_error"), "time.deferred_error", "7.3", "found:    success"),
    (faulty("sticky_error"), "time.deferred_error", "7.3", "a usable device"),
    (faulty("race"), "time.threads", "7.4", "4 threads"),
    (faulty("thread_bound"), "time.threads", "7.4", "no current driver context"),
    (faulty("process_bound"), "time.fork", "7.5", "no current driver context"),
    ("chip(timings=lost)", "time.reported", "7.6", "a timing for each of 300 calls"),
    ("chip(timings=picoseconds)", "time.reported", "7.6", "nanoseconds of work"),
    ("chip(timings=own_clock)", "time.reported", "7.6", "CLOCK_MONOTONIC"),
    (faulty("early_wait"), "dlpack.export_pending", "8.1", "without a wait"),
    (faulty("ignored_byte_offset"), "dlpack.import", "8.2", "offset"),
    (faulty("early_deleter"), "dlpack.import", "8.3", "while the tensor lives"),
    (faulty("lost_deleter"), "dlpack.import", "8.3", "found:    none"),
    (faulty("double_deleter"), "dlpack.import", "8.3", "a second one"),
    (pair("swapped"), "composite.pack", "9.1", "parts"),
    (pair("first_part_only"), "composite.per_component", "9.2", "parts"),
    (pair("forwarded_collective"), "composite.all_reduce", "9.3", "parts"),
    (pair("retried_body"), "processes.run_together", "9.3", "found:    2 calls"),
    (pair("lost_failure"), "processes.run_together", "9.3", "an error in every process"),
    (pair("kept_message"), "processes.note_failure", "2.1", "ended in wait: signal 11"),
    (pair("dropped_context"), "composite.context", "9.4", "a call that allows it"),
    (compiler("reduced_to_root"), "composite.collective_hook", "9.5", "op='sum'"),
    (compiler("gathered_backwards"), "composite.collective_hook", "9.5", "all_gather"),
    ("unsplit(parallel(cpu, cpu))", "sharding.pieces", "9.6", "pieces along axis 0"),
    (compiler("silent_refusal"), "program.supports", "10.1", 'code 100: ""'),
    (compiler("failed_refusal"), "program.supports", "10.1", "code 12"),
    (compiler("failed_compile"), "program.chain", "10.1", "out of registers"),
    (compiler("lost_literal"), "program.chain", "10.2", "the program"),
    (compiler("frozen_arguments"), "program.random", "10.2", "the program"),
    (compiler("lost_literal"), "gradient.jitted", "10.2", "transformer block"),
    (compiler("scratch_argument"), "program.chain", "10.3", "the program"),
    (compiler("early_overwrite"), "program.replaces", "10.4", "the program"),
    (compiler("hidden_loss"), "program.failure", "10.5", "at element 0"),
    (compiler("lost_origin"), "program.failure", "10.5", "a trap"),
    (compiler("latin_1"), "program.text", "10.6", r"\xb5"),
    ("unsplit(parallel(cpu, cpu))", "program.plan", "10.6", "planned, but not run"),
    (compiler("kept_constant"), "program.constants", "3.2", "still alive"),
]


def check(*arguments):
    """Returns the kit's exit status and all that it printed."""
    done = subprocess.run(
        [KIT, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(("target", "case", "rule", "words"), FAULTS)
def test_each_fails_its_rule(target, case, rule, words):
    timeout = "2" if rule == "2.2" else "60"
    status, output = check(target, "--only", case, "--timeout", timeout)
    assert f"FAILED {case}\nrule {rule}: " in output
    assert words in output
    assert status == 1


def test_every_rule_has_a_fault_a_section_and_a_citation():
    def numbers(pattern, path):
        return set(re.findall(pattern, (ROOT / path).read_text(), re.MULTILINE))

    rules = numbers(r'"(\d+\.\d+)"', "tests/conformance/rules.h")
    assert {rule for _, _, rule, _ in FAULTS} == rules
    assert numbers(r"^\| (\d+\.\d+) \|", "docs/abi.md") == rules
    cited = [numbers(r"\b\d+\.\d+\b", f"api/tensorplug/{name}.h") for name in ("plugin", "program")]
    assert set.union(*cited) == rules


@pytest.mark.parametrize(
    "arguments",
    [
        ["faulty"],
        ["pooled"],
        ["compiler", "--only=-op.*"],
        ["ranged", "--only", "copy.*"],
        ["chip", "--only", "time.reported"],
        [faulty("small_memory"), "--only", "copy.large"],
        [str(BUILT / "tensorplug_faulty.so"), "pair(cpu, faulty)", "--only", "copy.large"],
        [str(BUILT / "tensorplug_pair.so"), "--only", "-op.*"],
        ["pair(cpu, cpu)", "--only", "op.linalg.svd/float32:op.add/float32"],
        ["pair(faulty, cpu)", "--only", "composite.*:ownership.*"],
        ["parallel(cpu, chip)", "--only", "time.fork:time.chain"],
        ["sharded(parallel(cpu, cpu))", "--only", "program.plan"],
        [entry("shorter_hooks"), "--only=-op.*"],
        [entry("longer_hooks"), "--only=-op.*"],
        [entry("vendor_op"), "--only", "loading.*"],
    ],
)
def test_devices_without_a_fault_conform(arguments):
    status, output = check(*arguments)
    assert status == 0, output


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("flush", "flushes subnormals"),
        ("tf32", "multiplies matrices in TF32"),
        ("bfloat16", "multiplies matrices in bfloat16"),
    ],
)
def test_declared_arithmetic_is_allowed_and_in_the_verdict(name, words):
    only = "op.add/*:op.matmul/*:gradient.*"
    status, output = check(pooled(f"{name}, declares={name}"), "--only", only)
    assert f"passed as a device that {words}, on ordinals 0 to 1: " in output
    assert status == 0


@pytest.mark.parametrize(
    ("spec", "passed"), [("mpi(cpu)", "processes +2"), ("sharded(mpi(cpu))", "sharding +1")]
)
def test_a_device_that_spans_processes_is_checked_and_leaves_its_job(spec, passed):
    only = "loading.*:processes.*:sharding.*:program.plan:time.*:program.threads"
    result = mpirun(KIT, spec, "--only", only)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(f"{passed} passed", result.stdout)


def test_a_named_ordinal_is_checked_alone():
    status, output = check(pooled("first_ordinal") + ":0", "--only", "op.add/*")
    assert "ordinals" not in output
    assert status == 0


def test_a_device_without_int64_is_held_to_the_rules_about_indices():
    only = "ownership.failed_kernel:time.deferred_error:device.int32_indices:op.take/float32"
    assert ": 4 passed, 0 not supported" in check("chip", "--only", only)[1]


def test_one_call_is_checked_at_its_shapes():
    case = ["chip(fault=deep_matmul,kernels=matmul)", "--only", "op.matmul/bfloat16", "--shapes"]
    assert check(*case, "[8, 1024] [1024, 4]")[0] == 0
    status, output = check(*case, "[8, 2048] [2048, 4]", "--seed", "3")
    assert "x1 = bfloat16[8, 1025]" in output
    assert "--seed 3 --shapes '[8, 2048] [2048, 4]'" in output
    assert status == 1


def test_a_seed_gives_the_same_inputs_and_another_seed_others():
    def failure(seed):
        output = check(faulty("imprecise"), "--only", "op.add/float32", "--seed", seed)[1]
        return re.search(r"x1 = .*", output)[0]

    assert failure("1") == failure("1") != failure("2")


@pytest.mark.long
def test_a_thorough_run_has_tensors_above_4_gib():
    only = ["--thorough", "--only", "huge.copy:op.add/float32", "--timeout", "300"]
    output = check("minimal", *only)[1]
    assert ": 2 passed" in output


def test_the_run_goes_on_after_a_crash_and_says_how_to_repeat_it():
    status, output = check(faulty("crash"), "--only", "op.add/float32:op.flip/float32")
    assert "does not conform: 1 passed, 0 not supported, 1 failed" in output
    assert status == 1
    rerun = shlex.split(re.search(r"^rerun: +(.*)", output, re.MULTILINE)[1])
    assert rerun[:2] == ["tensorplug", "check"]
    assert "0 passed, 0 not supported, 1 failed" in check(*rerun[2:])[1]


def test_the_smallest_failing_input_is_shown():
    _, output = check(faulty("lost_nan"), "--only", "op.maximum/float32")
    assert "x1 = float32[1] {nan}\n            x2 = float32[1] {inf}\n" in output


def test_the_table_says_how_each_op_runs():
    _, output = check("faulty", "--only", "op.add/*:op.positive/float32:op.exp/*")
    assert "native         1 in float32: add\n" in output
    assert "decomposed     1 positive\n" in output
    assert "fallback       1 exp\n" in output


def test_an_op_that_is_only_compiled_counts_as_native():
    status, output = check("compiler", "--only", "op.add/float32:op.square/float32:op.sin/float32")
    assert "native         1 add\n" in output
    assert "decomposed     1 square\n" in output
    assert "fallback       1 sin\n" in output
    assert status == 0


def test_a_plugins_own_ops_get_cases():
    assert "op.entry.square/float32\n" in check(entry("vendor_op"), "--list")[1]


def test_only_a_whole_run_certifies():
    status, output = check("faulty", "--only", "Copy.Large, copy.round_trip", "--timeout=60.5")
    assert "the 2 selected cases passed" in output
    assert "conforms" not in output
    assert status == 0


def test_a_run_that_checks_nothing_fails():
    status, output = check("faulty", "--only", "op.exp/*")
    assert "had nothing checked: 0 passed, 1 not supported" in output
    assert status == 1


def test_it_stops_after_too_many_failures():
    _, output = check(faulty("exit"), "--only", "op.copy/*", "--max-failures", "1")
    assert "1 failed, 2 not run" in output


def test_junit_keeps_a_plugins_output_as_text(tmp_path):
    path = tmp_path / "results.xml"
    only = "op.add/float32:op.exp/float32:copy.large"
    check(faulty("crash"), "--only", only, "--junit", str(path))
    cases = {case.get("name"): case for case in ElementTree.parse(path).iter("testcase")}
    assert len(cases["large"]) == 0
    assert cases["exp/float32"].find("skipped") is not None
    assert r"last words <&]]> \xff\x1b" in cases["add/float32"].findtext("failure")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name a plugin's file or a device's spec"),
        (["cpu", "--fast"], 2, "unknown option --fast"),
        (["cpu", "--only"], 2, "--only needs a value"),
        (["cpu", "--timeout", "soon"], 2, "takes a positive number, not 'soon'"),
        (["cpu", "--timeout", "nan"], 2, "takes a positive number, not 'nan'"),
        (["cpu", "--max-failures", "1.5"], 2, "takes a positive whole number, not '1.5'"),
        (["cpu", "--list", "--junit", os.devnull], 2, "--list runs no case"),
        (["cpu", "--seed", "-1"], 2, "takes a positive whole number, not '-1'"),
        (["cpu", "--shapes", "[2]"], 2, "--shapes needs an op"),
        (["cpu", "--only=op.sum/int8", "--shapes", "[2 3]"], 2, "expected ',' or ']' before '3]'"),
        (["cpu", "--only=op.sum/int8", "--shapes", "[2] axes=1"], 2, "no attribute 'axes'"),
        (["cpu", "--only=op.sum/int8", "--shapes", "[-2]"], 2, "[-2] is negative or too large"),
        (["cpu", "--only=op.add/int8", "--shapes", "[2] [3]"], 1, "is not supported: add"),
        (["cpu", "faulty"], 2, "one device at a time"),
        (["faulty", "--only", "nothing"], 2, "no case matches 'nothing'"),
        (["cpu", "--junit", str(BUILT)], 2, "Is a directory"),
        (["absent.so"], 1, "absent.so: No such file or directory"),
        (["absent.so"], 1, "absent.so could not be loaded"),
        (["cpu", "--junit", str(BUILT / "absent.so")], 2, "--junit would overwrite"),
        ([str(BUILT / "tensorplug_faulty.so"), "cpu"], 2, "kind faulty, which cpu does not use"),
        (["absent"], 1, "no plugin of kind absent"),
    ],
)
def test_bad_arguments_are_named(arguments, status, words):
    found, output = check(*arguments)
    assert words in output
    assert found == status
