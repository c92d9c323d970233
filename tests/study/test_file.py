import copy
import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emulant import InputError
from emulant.study.demo import DEMOS
from emulant.study.file import read_study
from emulant.study.options import assignments

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [*sorted(EXAMPLES.glob("*.toml")), DEMOS / "drignei.toml", DEMOS / "haran.toml"]
TABLES = [tomllib.loads(file.read_text("utf-8")) for file in FILES]
VALUES = st.recursive(
    st.booleans() | st.integers(-3, 3000) | st.floats(-1e3, 1e3) | st.text("ab{}/. ", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def spelt(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {spelt(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(spelt, value))}]" if isinstance(value, list) else json.dumps(value)


def read(table, folder):
    lines = (f"{json.dumps(key)} = {spelt(value)}\n" for key, value in table.items())
    (folder / "study.toml").write_text("".join(lines))
    return read_study(folder / "study.toml", folder)


def places(table):
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        yield table, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.parametrize("table", TABLES, ids=[file.name for file in FILES])
def test_shipped_studies_are_valid_in_any_order(table, tmp_path):
    study = read(table, tmp_path)
    assert study.streams
    assert read(dict(reversed(table.items())), tmp_path) == study


@settings(max_examples=200)
@given(data=st.data())
def test_any_value_anywhere_is_read_or_refused(data, tmp_path_factory):
    table = copy.deepcopy(data.draw(st.sampled_from(TABLES)))
    owner, key = data.draw(st.sampled_from(list(places(table))))
    owner[key] = data.draw(VALUES)
    try:
        assert read(table, tmp_path_factory.getbasetemp()).seed >= 0
    except InputError as error:
        assert "study.toml" in str(error)


@settings(max_examples=60)
@given(data=st.data())
def test_a_key_with_a_doubled_letter_gets_the_right_one(data, tmp_path_factory):
    table = copy.deepcopy(data.draw(st.sampled_from(TABLES)))
    sections = [table.get(name, {}) for name in ("ensemble", "zonal", "compare", "validation")]
    owner = data.draw(st.sampled_from([table, *filter(None, sections), *table["streams"].values()]))
    key = data.draw(st.sampled_from(list(owner)))
    at = data.draw(st.integers(0, len(key) - 1))
    owner[key[: at + 1] + key[at:]] = owner.pop(key)
    with pytest.raises(InputError, match=f"Did you mean '{key}'"):
        read(table, tmp_path_factory.getbasetemp())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[emulator]\nkernal = 'gaussian'", "in emulator: .*Did you mean 'kernel'"),
        ("[validation]\nfolds = 'five'", "folds is 'five', but should be a valid integer"),
        ("[streams.y]\nsd = 1", "in streams.y: The key 'file' is missing"),
        ("[priors]\nS = {kind = 'betta'}", "in priors.S: .*Did you mean 'beta'"),
        ("[priors]\nS = {lower = 1, upper = 2}", "in priors.S: .*kind"),
        ("[sampling]\nprecision = -1", "in sampling: .*precision"),
        ("ensemble = 'runs.nc'", "in ensemble: The value 'runs.nc' should be a table"),
        ("[ensemble]\nfile = '{data}/runs.nc'", "--data"),
        ("[ensemble]\nfile = 'a'\n[zonal]\nruns = 9", "Keep one"),
        ("[projections.'../up']", "letters, digits"),
        ("[compare]\napproaches = true", "need observations"),
        ("title = ", "line 1|end of document"),
    ],
)
def test_refusals_name_the_place_and_the_rule(text, message, tmp_path, monkeypatch):
    monkeypatch.delenv("EMULANT_DATA", raising=False)
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.toml")


def test_paths_start_at_the_file_or_at_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULANT_DATA", str(tmp_path / "from_environment"))
    text = "[ensemble]\nfile = '{data}/runs.nc'\nparameters = 'design.csv'"
    (file := tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
    assert read_study(file).ensemble.parameters == tmp_path / "design.csv"
    assert read_study(file).ensemble.file == tmp_path / "from_environment" / "runs.nc"
    assert read_study(file, tmp_path / "named").ensemble.file == tmp_path / "named" / "runs.nc"


def test_assignments():
    texts = ["a=-.5:1e3", "b = [1, 2]", "c=rcp4.5", "d={lower=1}", "e=2.", "f='x .5'", "g=05"]
    values = {"a": [-0.5, 1000], "b": [1, 2], "c": "rcp4.5", "d": {"lower": 1}}
    assert assignments(texts) == values | {"e": 2, "f": "x .5", "g": 5}
    assert assignments(["decimal=,"]) == {"decimal": ","}
    with pytest.raises(InputError, match="once for each"):
        assignments(["a=1", "a=2"])
