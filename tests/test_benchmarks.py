import re
from pathlib import Path

import emulant as em
from emulant.cli import app

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
# These only hold their arguments, or are timed as the result of a function.
PLAIN = {"Correlated", "Discrepancy", "JointStreams", "Variability", "Proposal", "Stopping"}
PLAIN |= {"Emulator", "Kriging", "HistoryMatch", "Stream", "plot"}
PLAIN |= {"Systematic", "Normalisation", "MultivariateNormal", "PerExperiment"}
PLAIN |= {"Family", "Poisson", "NegativeBinomial", "Binomial"}


def test_every_public_function_plot_and_command_is_timed():
    steps, commands = ((BENCHMARKS / name).read_text() for name in ("scaling.py", "commands.py"))
    public = {name for name in em.__all__ if not name.endswith(("Error", "Warning"))} - PLAIN
    assert not public - set(re.findall(r"\bem\.(\w+)", steps))
    assert not set(em.plot.__all__) - set(re.findall(r'"(\w+)"', steps))
    names = {command.callback.__name__.replace("_", "-") for command in app.registered_commands}
    assert not names - set(re.findall(r'"(?:emulant )?([\w-]+)', commands))
