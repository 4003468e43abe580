"""How LAPACK is loaded, and how it lives with forks, threads and other libraries."""

import pytest


def test_lapack_is_loaded_at_first_use_and_survives_a_fork(run_python):
    output = run_python("""
        import os, sys
        import tensorplug as tp

        def loaded():
            return "lapack" in open("/proc/self/maps").read()

        x = tp.eye(300) + 1
        print(loaded(), "tensorplug.linalg" in sys.modules)
        print(round(tp.linalg.det(x).item()), loaded(), flush=True)
        if os.fork() == 0:
            print(round(tp.linalg.det(x).item()), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.split() == ["False", "False", "301", "True", "301"]


def test_a_fork_while_another_thread_loads_lapack(run_python):
    script = """
        import os, signal, threading, warnings, tensorplug as tp
        warnings.simplefilter("ignore", DeprecationWarning)
        a, children = tp.eye(3) * 4, []
        thread = threading.Thread(target=tp.linalg.cholesky, args=(a,))
        thread.start()
        for _ in range(8):
            children.append(os.fork())
            if children[-1] == 0:
                signal.alarm(60)
                os._exit(int(tp.linalg.cholesky(a)[0, 0]))
        print({os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children})
    """
    assert run_python(script) == "{2}\n"


def test_a_broken_lapack_fails_only_the_factorisations(run_python, tmp_path):
    (tmp_path / "liblapacke.so.3").touch()
    output = run_python(
        """
        import tensorplug as tp

        try:
            tp.linalg.det(tp.eye(2))
        except RuntimeError as error:
            print(error)
        print(tp.fft.rfft(tp.linalg.diagonal(tp.eye(2))).tolist())
        """,
        LD_LIBRARY_PATH=str(tmp_path),
    )
    assert "linalg.det on cpu:0: needs LAPACKE (on Debian, install liblapacke)" in output
    assert "[(2+0j), 0j]" in output


@pytest.mark.peers
@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_beside_the_lapacks_of_other_libraries(run_python, order):
    output = run_python(f"""
        import importlib
        import numpy as np

        a = np.eye(200) + 1
        for name in ["tensorplug", "scipy", "torch", "numpy"][::{order}] * 2:
            library = importlib.import_module(name)
            x = getattr(library, "asarray", np.asarray)(a)
            print(round(float(importlib.import_module(name + ".linalg").svdvals(x)[0])))
    """)
    assert output.split() == ["201"] * 8


def test_lapack_keeps_to_the_thread_budget(run_python):
    """OpenBLAS's own threads would show as time that this one did not spend."""
    script = """
        import time
        import tensorplug as tp

        x = tp.random.normal((1200, 1200), 0, device="cpu(threads=1)")
        tp.linalg.solve(x, x)
        time.sleep(1)  # Its threads spin for a while after it loads.
        whole, own = time.process_time(), time.thread_time()
        tp.linalg.solve(x, x)
        print(time.process_time() - whole < 1.1 * (time.thread_time() - own))
    """
    assert run_python(script) == "True\n"
