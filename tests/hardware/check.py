"""Checks a GPU or a TPU, and writes one report. It needs NumPy and the device's PJRT library.

    python3 check.py cuda

PyTorch, JAX and CuPy are used where they are installed. Nothing is downloaded, and the wheel beside
this script is unpacked into a temporary folder. The exit status is 0 if no check failed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).absolute().parent
# Each is a script beside this one, with the share of the remaining time that it may take. They run
# one at a time, since a TPU serves one process, and so that the times are undisturbed.
STAGES = {
    "machine": 0.3,
    "arithmetic": 0.3,
    "exchange": 0.3,
    "failures": 0.3,
    "collectives": 0.3,
    "models": 0.55,
    "training": 0.5,
    "kit": 1,
}


def unpack_wheel(folder):
    tag = "cp{}{}".format(*sys.version_info)
    wheels = sorted(HERE.glob("tensorplug-*.whl"))
    if not wheels or f"-{tag}-" not in wheels[0].name:
        version = "{}.{}".format(*sys.version_info)
        sys.exit(f"There is no wheel for this Python here; use `./dev hardware-kit {version}`.")
    with zipfile.ZipFile(wheels[0]) as wheel:
        for entry in wheel.infolist():
            os.chmod(wheel.extract(entry, folder), 0o755)


def run_stage(stage, spec, seconds, folder):
    """Returns its findings, each a verdict, a name and a text. A crash or a hang is a failure."""
    findings, log = Path(folder, f"{stage}.json"), Path(folder, f"{stage}.log")
    findings.touch()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")])),
        "TENSORPLUG_PJRT_CACHE": str(Path(folder, "cache")),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Or else JAX takes most of a GPU.
    }
    command = [sys.executable, HERE / f"{stage}.py", spec, findings, str(time.time() + seconds)]
    with log.open("w") as output:
        child = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        ending = f"it ended with status {child.wait(seconds)}"
    except subprocess.TimeoutExpired:
        ending = f"it did not end within {seconds:.0f} seconds"
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
    found = [json.loads(line) for line in findings.read_text().splitlines()]
    if child.wait() != 0:
        printed = log.read_text(errors="replace")[-3000:]
        found.append(["failed", f"the stage `{stage}`", f"{ending}\n{printed}"])
    return found


def section(stage, found):
    """As Markdown, in which a text of several lines is a block of code."""
    lines = [f"## {stage.capitalize()}", ""]
    for verdict, name, text in found:
        label = name if verdict == "note" else f"**{verdict}**: {name}"
        if "\n" in text:
            lines += [f"- {label}", "", *(f"      {line}" for line in text.splitlines()), ""]
        else:
            lines.append(f"- {label}: {text}" if text else f"- {label}")
    return "\n".join(lines) + "\n"


def minutes(text):
    if not 0.5 <= float(text) <= 1440:
        raise argparse.ArgumentTypeError("it must be from 0.5 to 1440")
    return float(text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("spec", help="the device, such as cuda, cuda:1, tpu or pjrt")
    parser.add_argument("--report", type=Path, default="report.md", help="by default report.md")
    parser.add_argument("--minutes", type=minutes, default=7.5, help="the time limit")
    parser.add_argument("--only", nargs="+", choices=list(STAGES)[1:], help="just these stages")
    options = parser.parse_args()
    start = time.time()
    try:
        options.report.touch()
    except OSError as error:
        parser.error(f"cannot write the report: {error}")

    sections, tally = [], Counter()
    with tempfile.TemporaryDirectory() as folder:
        unpack_wheel(folder)
        for stage, share in STAGES.items():
            if options.only and stage not in ["machine", *options.only]:
                continue
            left = start + 60 * options.minutes - time.time()
            found = run_stage(stage, options.spec, share * left, folder)
            tally.update(verdict for verdict, _, _ in found)
            sections.append(section(stage, found))
            print(sections[-1], flush=True)
            if stage == "machine" and tally["failed"]:
                break
    counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in ("passed", "failed", "not run"))
    summary = f"{counts}, in {time.time() - start:.0f} seconds"
    options.report.write_text("\n".join([f"# {options.spec}\n\n{summary}\n", *sections]), "utf-8")
    print(f"{summary}. The report is in {options.report}")
    sys.exit(tally["failed"] > 0)


if __name__ == "__main__":
    main()
