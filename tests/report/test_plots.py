"""The plots show the right numbers, under the right names, with nothing cut off or overlaid."""

import itertools
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.stats import norm

import emulant as em
from emulant.report.plot.views import locating, views

PLOTS = {
    "design": "emulator",
    "slices": "emulator",
    "validation": "validation",
    "marginals": "priors",
    "profiles": "maximum",
    "corner": "posterior",
    "traces": "posterior",
    "intervals": "posterior",
    "fit": "posterior",
    "residuals": "posterior",
    "budget": "posterior",
    "recovery": "recovery",
    "projection": "projection",
    "indices": "indices",
    "index_maps": "indices",
    "effects": "effects",
    "screening": "screening",
}
UNNAMED = {"validation", "fit", "residuals", "budget", "projection"}


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def assert_legible(figure):
    """Each panel, with its labels, lies within its own tile, and its ticks keep apart."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw(renderer)
    for artist, tile in figure.tiles or [(figure, figure.bbox_inches)]:
        box = artist.get_tightbbox(renderer).extents / (1 if artist is figure else figure.dpi)
        assert (box[:2] > tile.min - 0.02).all() and (box[2:] < tile.max + 0.02).all(), artist
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        shown = [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
        boxes = [text.get_window_extent(renderer) for text in shown if text.get_visible()]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_is_legible_and_names_are_as_typed(study, name):
    figure = getattr(em.plot, name)(study.results[PLOTS[name]])
    assert isinstance(figure, Figure)
    assert_legible(figure)
    odd = [text for text in figure.findobj(Text) if study.odd in text.get_text()]
    assert (odd or name in UNNAMED) and not any(text.get_parse_math() for text in odd)


@pytest.mark.parametrize(("count", "panels"), [(1, 1), (45, 21)])
def test_few_and_many_parameters(normal, count, panels):
    result = normal(count)
    figures = [plot(result) for plot in (em.plot.corner, em.plot.marginals, em.plot.intervals)]
    assert [len(figure.axes) for figure in figures] == [panels, count, 1]
    for figure in figures:
        assert_legible(figure)
    assert figures[0].axes[-1].get_xlabel().replace("\n", "").endswith(f"name_{count - 1}")


def test_densities_match_the_closed_form(normal):
    posterior, prior = em.plot.marginals(normal(1)).axes[0].lines
    assert_allclose(posterior.get_ydata(), norm.pdf(posterior.get_xdata()), atol=0.01)
    assert_allclose(prior.get_ydata(), 0.1)


def test_a_density_does_not_sag_at_a_bound():
    values = np.random.default_rng(0).random((4, 20_000))
    result = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": (("chain", "draw"), values)})})
    assert_allclose(em.plot.marginals(result).axes[0].lines[0].get_ydata(), 1, atol=0.05)


def test_regions_hold_their_share(normal):
    result = normal(2, "p{}")
    pairs = result["posterior"].to_dataset().to_dataframe().to_numpy()
    outer, inner = em.plot.corner(result).axes[1].collections[0].get_paths()
    assert inner.contains_points(pairs).mean() == pytest.approx(0.5, abs=0.03)
    assert outer.contains_points(pairs).mean() == pytest.approx(0.95, abs=0.015)


def test_slices_follow_the_simulator(study):
    at, cell = {"depth_scale": 5e5, "scheme": "deep"}, {"year": 2009.2, "scenario": "high"}
    (axes,) = em.plot.slices(study.emulator, "warming", study.odd, at=at, cell=cell).axes
    x, y = axes.lines[0].get_data()
    assert_allclose(y, x + 0.6, atol=1e-3)
    assert (axes.get_title("left"), axes.get_ylabel()) == (
        "scenario = high, year = 2009",
        "warming (K)",
    )


def test_categories_and_failed_runs_are_named(study):
    (axes,) = em.plot.marginals(study.posterior, "scheme").axes
    share = float(study.posterior["posterior"]["scheme"].mean())
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["deep", "shallow"]
    assert_allclose([bar.get_height() for bar in axes.patches], [1 - share, share])
    failed = em.plot.design(study.emulator).axes[0].lines[1]
    assert_allclose(failed.get_xydata(), study.emulator.design[[3], :2])


def test_a_map_is_the_same_in_any_order():
    coords = {"depth": [0, 10, 30, *range(100, 700, 100)], "lat": np.linspace(-60, 60, 10)}
    values = xr.DataArray(np.arange(90.0).reshape(9, 10), coords, attrs={"units": "K"})
    for layout in (values, values.T, values[::-1, ::-1]):
        (axes,) = em.plot.field(layout).axes
        assert_allclose(axes.collections[0].get_array(), values)
        assert (axes.get_xlabel(), axes.get_ylabel(), axes.yaxis_inverted()) == (
            "lat",
            "depth",
            True,
        )


@pytest.mark.parametrize(
    "values",
    [
        xr.DataArray(2.0),
        xr.DataArray(np.full((9, 9), np.nan)),
        xr.DataArray(np.zeros((3, 12, 1, 10))),
        xr.DataArray(
            1e-9 * np.arange(30),
            {"time": xr.date_range("2000", periods=30, freq="MS", calendar="360_day")},
        ),
        xr.DataArray(1e9 + np.arange(5), {"time": pd.date_range("2000", periods=5)}),
        xr.DataArray(
            np.arange(60), {"station": [f"a station with the long name {i}" for i in range(60)]}
        ),
        xr.DataArray(
            np.ones((30, 40)), {"station": [f"s{i}" for i in range(30)], "time": range(40)}
        ),
    ],
    ids=["number", "empty", "many axes", "calendar", "large", "labels", "labelled series"],
)
def test_any_field_can_be_drawn(values):
    assert_legible(em.plot.field(values, 0.1 * values))


def test_interactions_and_plain_samples(study):
    pair = [study.odd, "scheme"]
    figure = em.plot.effects(em.interaction(study.emulator, pair, outputs="warming", points=4))
    assert {*pair, "shallow"} <= set(texts(figure))
    chains = em.sample(lambda x: -0.5 * (x**2).sum(1), [0.0, 0.0], rng=0)
    assert "x[1]" in texts(em.plot.corner(chains))
    assert "x[1]" in str(em.describe(chains))


def test_mistakes_are_named(study, normal):
    with pytest.raises(em.InputError, match="Did you mean 'depth_scale'"):
        em.plot.traces(study.posterior, "depth_scal")
    with pytest.raises(em.InputError, match="Give a result of validate"):
        em.plot.validation(study.emulator)
    with pytest.raises(em.InputError, match="Give an emulator"):
        em.plot.slices(study.posterior)
    with pytest.raises(em.InputError, match="maps=True"):
        em.plot.index_maps(study.indices[["first", "total"]])
    with pytest.raises(em.LimitError, match="Name fewer"):
        em.plot.corner(normal(13, "p{}"), [f"p{i}" for i in range(13)])


def test_the_users_style_is_left_alone_and_does_no_harm(study):
    with matplotlib.rc_context({"figure.constrained_layout.use": True, "font.size": 20}):
        before = dict(matplotlib.rcParams.copy())
        figure = em.plot.projection(study.projection)
        assert_legible(figure)
        assert figure._repr_png_().startswith(b"\x89PNG")
        assert dict(matplotlib.rcParams.copy()) == before


def test_pyplot_is_never_imported_and_text_needs_no_matplotlib():
    script = (
        "import sys, pandas, xarray, emulant as em; str(em.describe(pandas.DataFrame()));"
        "assert 'matplotlib' not in sys.modules;"
        "em.plot.field(xarray.DataArray([1, 2, 3]))._repr_png_();"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_parameter_on_a_log_scale_gets_log_axes():
    rng = np.random.default_rng(0)
    draws = {"posterior": rng.normal(-3, 0.5, (4, 4000)), "prior": np.linspace(-7, 0, 256)[None]}
    groups = {
        group: xr.Dataset(
            {"k": (("chain", "draw"), 10**v, {"scale": "log"}), "b": (("chain", "draw"), v)}
        )
        for group, v in draws.items()
    }
    result = xr.DataTree.from_dict(groups)
    posterior, prior = em.plot.marginals(result).axes[0].lines
    per_decade = norm.pdf(np.log10(posterior.get_xdata()), -3, 0.5)
    assert_allclose(posterior.get_ydata(), per_decade, atol=0.05)
    assert_allclose(prior.get_ydata(), 1 / 7)
    corner = em.plot.corner(result)
    assert [axes.get_xscale() for axes in corner.axes] == ["log", "log", "linear"]
    assert em.plot.traces(result).axes[0].get_yscale() == "log"
    assert_legible(corner)


def test_a_stream_of_one_value_has_no_panel_of_residuals(study):
    titles = [axes.get_title("left") for axes in em.plot.residuals(study.posterior).axes]
    assert "speed" in titles and "total" not in titles


def test_a_short_series_has_dates_for_its_ticks():
    weeks = pd.date_range("2023-10-02", periods=10, freq="7D")
    runs = em.design({"a": (1, 2)}, 12, rng=0)
    emulator = em.fit(runs.assign(y=runs["a"] * xr.DataArray(np.arange(10.0), {"time": weeks})))
    (axes,) = em.plot.projection(em.project(emulator, rng=0)).axes
    assert axes.get_xticklabels()[0].get_text() == "02 Oct\n2023"


def test_a_station_with_no_observations_gets_no_panel():
    grid = {"station": ["north", "east", "south"], "time": np.arange(5.0)}
    observed = xr.DataArray(np.ones((3, 5)), grid).where(lambda each: each["station"] != "east")
    titles = [title for title, _ in views(observed.to_dataset(name="observed"))]
    assert titles == ["station = north", "station = south"]


def test_tests_at_two_controls_are_series_along_the_one_that_varies_most():
    load, speed = (each.ravel() for each in np.meshgrid([1, 2, 2, 4.0], [2500, 500.0]))
    coords = {"test": np.arange(8), "speed": ("test", speed), "load": ("test", load)}
    parts = dict(views(xr.Dataset({"y": ("test", load * speed)}, coords)))
    assert list(parts) == ["speed = 500", "speed = 2500"]
    assert [each.name for each in locating(parts["speed = 500"]["y"])] == ["load"]
    assert_allclose(parts["speed = 500"]["y"], [500, 1000, 1000, 2000])
