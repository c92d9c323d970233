"""What the report says, and how it stands in a browser."""

import base64
import hashlib
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em
from emulant.data import storage

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def report(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "runs.csv").write_bytes(b"1,2\n")
    table = pd.DataFrame({study.odd: [study.odd]}, [study.odd])
    em.write_report(
        folder / "report.html",
        {study.odd: table, "Nothing": None, **study.results},
        title=study.odd,
        description=study.odd,
        truth=study.truth,
        seeds={study.odd: 7},
        inputs={study.odd: folder / "runs.csv", "known": "ab" * 32},
    )
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs a browser: put chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield launched
        launched.close()


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_loads_alone_in_a_browser(study, report, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    blocked, complaints = [], []

    def block(route):
        if route.request.is_navigation_request() and route.request.frame == page.main_frame:
            return route.continue_()
        blocked.append(route.request.url)
        return route.abort()

    page.route("**/*", block)
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())
    assert blocked == complaints == []
    scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert len(scales) > 50 and all(0.6 < scale < 1.01 for scale in scales)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.title() == page.inner_text("h1") == page.inner_text("th[scope=row]") == study.odd
    assert (
        page.locator("b", has_text="x_1").count() == page.locator("b", has_text=study.odd).count()
    )
    headings = page.locator("h2").all_inner_texts()
    assert headings[:4] == ["The answer", "Can it be trusted?", "posterior", study.odd]
    assert headings[-1] == "Methods"
    for selector in ("#verdict", "th[scope=row]"):
        assert page.locator(selector).first.bounding_box()["y"] < 800

    control = report.with_name("control.html")  # The count does notice a request.
    control.write_text('<img src="absent.png">')
    page.goto(control.as_uri())
    assert blocked == [report.with_name("absent.png").as_uri()]


def test_names_are_as_typed_in_the_pictures(study, report):
    page = report.read_text(encoding="utf-8")
    assert study.odd not in page
    images = re.findall(r'base64,([^"]+)"', page)
    words = [
        text for svg in images for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()
    ]
    assert words.count(study.odd) > 10


def test_the_report_has_remedies_and_provenance(study, report):
    page = report.read_text(encoding="utf-8")
    assert study.emulator.warnings and page.count("<b>Remedy.</b> Rerun") == len(
        study.emulator.warnings
    )
    end = page.partition('id="methods"')[2]
    assert "through" not in end.partition("We projected")[0]  # No stream has an operator.
    assert "from 39 runs" in end and "&amp;: 7" in end and f"numpy {np.__version__}" in end
    assert hashlib.sha256(b"1,2\n").hexdigest() in end and "ab" * 32 in end
    assert end.index("We emulated") < end.index("Its likelihood") < end.index("We projected")


@pytest.mark.parametrize("sampler", ["importance", "mixture"])
def test_the_methods_name_the_sampler_that_ran(study, tmp_path, monkeypatch, sampler):
    monkeypatch.setattr("emulant.report.html._images", lambda plot: [])
    posterior = study.posterior.copy(deep=True)
    posterior.attrs["sampler"] = sampler
    em.write_report(tmp_path / "report.html", [posterior])
    methods = (tmp_path / "report.html").read_text(encoding="utf-8").partition('id="methods"')[2]
    assert ("importance sampling" in methods) == (sampler == "importance")
    assert ("Metropolis-Hastings" in methods) == (sampler == "mixture")


def test_the_verdict_follows_the_checks(study, tmp_path, monkeypatch):
    monkeypatch.setattr("emulant.report.html._images", lambda plot: [])

    def verdict(*results):
        em.write_report(tmp_path / "report.html", results)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return re.search(r'id="verdict".*?<b>(.*?)</b>', page, re.DOTALL)[1]

    clean, doubtful, stuck, unmatched = (study.posterior.copy(deep=True) for _ in range(4))
    clean.attrs["warnings"], doubtful.attrs["warnings"] = "", "It is near an edge. Move it."
    stuck.attrs["converged"] = unmatched["streams/total"].attrs["matches"] = 0
    unmatched["streams/total"].attrs["influence"] = 3.0
    scores = study.validation.assign_attrs(warnings="")
    assert verdict(clean, scores).startswith("No check raised")
    assert verdict(clean).startswith("Use these results with care")
    assert verdict(doubtful, scores).startswith("Use these results with care")
    assert verdict(clean, scores.assign(coverage=scores["coverage"] / 2)).startswith("Do not rely")
    assert (
        verdict(stuck, scores) == verdict(unmatched, scores) == "Do not rely on these results yet."
    )
    assert not verdict(clean, scores, stuck).startswith("Do not rely")


def test_text_gives_the_interval_and_survives_a_file(study, tmp_path):
    section = em.describe(study.posterior)
    shown = section.tables[0].loc[study.odd, "95% interval"].split(" to ")
    exact = np.quantile(study.posterior["posterior"][study.odd], [0.025, 0.975])
    assert np.array(shown, float) == pytest.approx(exact, abs=np.ptp(exact) / 50)
    assert "scheme" in section.tables[0].index and "scheme" not in section.tables[1].index
    assert study.odd in str(section) and "The model matches 'total'" in str(section)
    for name in study.results.keys() - {"emulator", "comparison"}:
        storage.write(study.results[name], tmp_path / f"{name}.nc", name)
        loaded = storage.read(tmp_path / f"{name}.nc", name)
        assert str(em.describe(loaded)) == str(em.describe(study.results[name]))


def test_only_outputs_of_several_cells_get_maps(study):
    one_shot = study.indices.isel(shot=[0])
    assert em.describe(one_shot).plots[1].arguments[1] == ["warming", "rain"]


def test_a_notebook_gets_a_fragment_with_plots(study):
    html = em.describe(study.screening)._repr_html_()
    assert "<img" in html and "<html" not in html and study.odd not in html


def test_bad_input_leaves_the_old_report(study, tmp_path):
    path = tmp_path / "report.html"
    em.write_report(path, [pd.DataFrame()])
    old = path.read_bytes()
    for results, options, message in [
        ([None], {}, "no results"),
        ([3.0], {}, "float is not a result"),
        ([study.screening], {"inputs": {"runs": tmp_path / "absent.nc"}}, "no file"),
        ([study.screening], {"inputs": {"runs": tmp_path}}, "is a folder"),
        ([study.screening], {"inputs": {"runs": path}}, "would replace"),
    ]:
        with pytest.raises(em.InputError, match=message):
            em.write_report(path, results, **options)
    assert path.read_bytes() == old


def test_a_comparison_shows_the_intervals_of_all_its_draws(study):
    moved = study.priors.assign(
        upper=0 * study.priors["upper"] + 2, lower=0 * study.priors["lower"]
    )
    assert em.describe(moved).tables[0].loc[study.odd, "vague"].endswith("(0.00 to 2.00)")


@pytest.mark.filterwarnings("ignore::emulant.errors.EmulantWarning")
def test_constant_outputs_and_runs_with_no_ids():
    a = np.linspace(0, 1, 12)
    runs = xr.Dataset({"y": ("run", a**2), "flat": ("run", 0 * a)}, {"a": ("run", a)})
    emulator = em.fit(runs)
    assert "0.00 to 1.00" in str(em.describe(runs))
    assert "nan" not in f"{em.describe(emulator)} {em.describe(em.validate(emulator))}".lower()


def test_a_report_cannot_replace_a_result(study, tmp_path):
    (tmp_path / "posterior.nc").write_text("kept")
    with pytest.raises(em.InputError, match=r"\.html"):
        em.write_report(tmp_path / "posterior.nc", study.results)
    assert (tmp_path / "posterior.nc").read_text() == "kept"


def test_a_small_rate_is_not_rounded_to_zero():
    runs = xr.Dataset(coords={"rate": ("run", [0.002, 0.04, 0.9])})
    assert em.describe(runs).tables[0].loc["rate", "range"] == "0.002 to 0.90"


def test_a_report_cannot_replace_the_users_own_page(study, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(em.InputError, match="will not replace"):
        em.write_report(tmp_path / "index.html", [study.screening])
    assert (tmp_path / "index.html").read_text() == "mine"


def test_what_was_read_is_shown_once_and_as_text(study, tmp_path):
    runs = study.design.assign_attrs(read="runs.csv: 10 runs; left out: <script>")
    em.write_report(tmp_path / "report.html", [runs, runs])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("runs.csv: 10 runs; left out: &lt;script&gt;") == 1
