"""The seconds that each command takes, from starting Python to the last file.

The demos and examples come first, and then every command at each of `sizes`, on one thread.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import common, sizes

FOLDER, EXAMPLES = Path(sys.executable).parent, Path(__file__).parents[1] / "examples"
WHOLE = [
    "emulant --help",
    "emulant demo -o drignei",
    "emulant demo haran -o haran",
    *["emulant run {examples}/uvic.toml -o uvic"] * 2,
    "python {examples}/uvic.py",
]
STEPS = {
    "design": "{ranges} --runs {runs} -o design.csv",
    "simulate": "tenth.csv model.py:run --workers 1 -o simulated.nc",
    "fit": "runs.nc -o emulator.nc",
    "validate": "emulator.nc -o validation.nc",
    "predict": "emulator.nc inputs.csv -o predicted.nc",
    "sensitivity": "emulator.nc -o indices.nc",
    "history-match": "study.toml -o waves",
    "calibrate": "emulator.nc study.toml -o posterior.nc",
    "project": "emulator.nc posterior.nc -o projection.nc",
    "report": "posterior.nc validation.nc indices.nc",
    "run": "study.toml",
}


def seconds(line, **options):
    program, *arguments = shlex.split(line)
    call = [FOLDER / program, *arguments]
    return common.timed(lambda: subprocess.run(call, check=True, capture_output=True, **options))[0]


def column(size):
    with sizes.case(size) as c:
        c.inputs[: c.runs // 10].to_csv("tenth.csv", index=False)
        Path("model.py").write_text("def run(inputs):\n    return sum(inputs.values())\n")
        ranges = " ".join(f"{name}=0:1" for name in c.bounds)
        lines = {k: f"emulant {k} {v.format(ranges=ranges, runs=c.runs)}" for k, v in STEPS.items()}
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return {name: seconds(line, env=env) for name, line in lines.items()}


def main():
    with tempfile.TemporaryDirectory() as folder:
        lines = ((line, line.format(examples=shlex.quote(str(EXAMPLES)))) for line in WHOLE)
        common.table(["Command", "Seconds"], ([k, seconds(v, cwd=folder)] for k, v in lines))
    sizes.table("Seconds", {k: column(sizes.SIZES[k]) for k in sys.argv[1:] or sizes.SIZES})


if __name__ == "__main__":
    main()
