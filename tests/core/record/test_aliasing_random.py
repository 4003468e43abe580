"""Random programs of views, writes, captures, variables, jit and tapes give NumPy's answer."""

import pytest

import aliasing_programs
import mpi_jobs

SEEDS = [range(25), pytest.param(range(25, 500), marks=pytest.mark.long)]


@pytest.mark.falls_back("* on minimal:*", "* on compiler:*")
@pytest.mark.parametrize("seeds", SEEDS, ids=["some", "many"])
@pytest.mark.parametrize(
    "spec",
    ["cpu", "copyonly", "minimal", "compiler", "parallel(cpu, cpu)", "parallel(minimal, cpu)"],
)
@pytest.mark.usefixtures("copyonly", "compiler", "minimal")
def test_on_devices_that_compile_nothing_or_quickly(spec, seeds):
    aliasing_programs.check(seeds, spec)


FEW_SEEDS = [range(4), pytest.param(range(4, 40), marks=pytest.mark.long)]


@pytest.mark.peers
@pytest.mark.parametrize("seeds", FEW_SEEDS, ids=["some", "many"])
def test_on_pjrt(seeds):
    aliasing_programs.check(seeds, "pjrt")


@pytest.mark.falls_back("* on opencl:*")
@pytest.mark.parametrize("seeds", FEW_SEEDS, ids=["some", "many"])
def test_on_the_opencl_example(seeds, opencl):
    aliasing_programs.check(seeds, opencl)


@pytest.mark.parametrize("seeds", SEEDS, ids=["some", "many"])
def test_on_mpi(seeds):
    mpi_jobs.succeed(f"import aliasing_programs; aliasing_programs.check({seeds}, 'mpi(cpu)')\n")
