"""Jobs across network namespaces, which MPI takes for separate hosts."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from mpi_jobs import ENVIRONMENT, PRELUDE

# Like tests/release, they need the right to make namespaces, so the quick tests leave them out.
pytestmark = pytest.mark.peers

HOSTS = Path(__file__).with_name("hosts.sh")


def job_on_three_hosts(script):
    settings = {
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "eth0",
        "OMPI_MCA_oob_tcp_if_include": "eth0",
        "OMPI_MCA_plm_rsh_agent": f"{HOSTS} on",
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "OMPI_MCA_rtc": "^hwloc",  # Its daemons would clash over an address of shared memory.
        "PYTHONPATH": f"{HOSTS.parent}{os.pathsep}{os.environ['PYTHONPATH']}",
    }
    mpirun = ["mpirun", "--host", "host0,host1,host2", "--bind-to", "none"]
    return subprocess.run(
        [HOSTS, "3", *mpirun, sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env={**os.environ, **ENVIRONMENT, **settings},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_collectives_across_hosts():
    result = job_on_three_hosts("""
        from test_collectives import *
        assert os.uname().nodename == f"host{rank}"
        for spec in ("mpi(cpu)", "mpi(cpu, timeout=100)"):
            model = Model(spec, None, rank, ranks)
            check_reductions(model)
            check_moves(model)
        print("done")
    """)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("done") == 3


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("cut()", "timed out after 3 s waiting for rank 2"),
        ("threading.Thread(target=cut_in_a_transfer).start()", "no answer from rank 2 for 5 s"),
    ],
    ids=["between collectives", "in a transfer"],
)
def test_a_host_that_is_cut_off_ends_the_job_and_is_named(cut, message):
    result = job_on_three_hosts(f"""
        import subprocess
        def cut():
            subprocess.run(["{HOSTS}", "cut", "host2"], check=True)
        def bytes_sent():
            return int(open("/sys/class/net/eth0/statistics/tx_bytes").read())
        def cut_in_a_transfer():
            start = bytes_sent()
            while bytes_sent() < start + 100_000:
                time.sleep(0.001)
            cut()

        works()
        x = tp.ones(1 << 20, dtype=tp.float32, device="mpi(cpu, timeout=3)")
        if rank == 2:
            # So slow that a transfer is far from over when the cut comes.
            slow = "tc qdisc add dev eth0 root tbf rate 4mbit burst 64kb latency 1s"
            subprocess.run(slow.split(), check=True)
        works()
        if rank == 2:
            {cut}
        tp.all_reduce(x)
        print("survived")
    """)
    assert result.returncode != 0
    assert "TimeoutError" in result.stderr
    assert message in result.stderr, result.stderr
    assert "survived" not in result.stdout
