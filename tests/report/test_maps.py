"""Maps of the Earth are centred, have coasts, and put each value where it belongs."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em


@pytest.fixture
def no_cartopy(monkeypatch):
    monkeypatch.setattr("emulant.report.plot.globe.find_spec", lambda name: None)


def field(latitudes, longitudes):
    """Values that give away their own longitude."""
    values = np.tile(np.sin(np.radians(longitudes)), (len(latitudes), 1))
    return xr.DataArray(values, {"lat": latitudes, "lon": longitudes})


def mesh_and_coasts(values):
    (axes,) = em.plot.field(values).axes
    return axes.collections[0], axes.findobj(lambda artist: artist.get_gid() == "coasts")


@pytest.mark.parametrize("longitudes", [np.arange(0, 361, 10), np.arange(-175, 180, 10)])
def test_the_globe_is_cut_at_the_date_line(no_cartopy, longitudes):
    mesh, (coasts,) = mesh_and_coasts(field(np.arange(-85, 90, 10), longitudes))
    edges = mesh.get_coordinates()[0, :, 0]
    assert_allclose(edges[[0, -1]], [-180, 180], atol=5)
    assert_allclose(mesh.get_array()[0], np.sin(np.radians(edges[1:] - 5)), atol=1e-12)
    cape_of_good_hope = [18.5, -34.4]
    assert np.nanmin(np.hypot(*(coasts.get_xydata() - cape_of_good_hope).T)) < 1


@pytest.mark.parametrize(
    ("longitudes", "west", "east"),
    [(np.r_[0:41:5, 330:360:5], -30, 40), (np.r_[-180:-119:5, 140:180:5], 140, 240)],
    ids=["Atlantic", "Pacific"],
)
def test_a_region_stays_in_one_piece(longitudes, west, east):
    mesh, _ = mesh_and_coasts(field(np.arange(0, 60, 5), longitudes))
    assert mesh.axes.get_xlim() == (west - 2.5, east + 2.5)


def test_a_small_map_has_no_coarse_coasts():
    _, coasts = mesh_and_coasts(field(np.linspace(51, 52, 10), np.linspace(4, 5, 10)))
    assert not coasts


@pytest.mark.parametrize(("south", "plane"), [(-85, "Robinson"), (45, "NorthPolarStereo")])
def test_cartopy_projects_the_globe_and_a_polar_cap(south, plane):
    crs = pytest.importorskip("cartopy.crs")
    mesh, _ = mesh_and_coasts(field(np.arange(south, 90, 5), np.arange(0, 360, 10)))
    corners = mesh.get_coordinates()
    back = crs.PlateCarree().transform_points(getattr(crs, plane)(), *corners[2, 2:-2].T)
    assert_allclose(back[:, 1], south + 7.5, atol=0.01)
    assert_allclose(mesh.get_array()[2, 2:-1], np.sin(np.radians(back[:, 0] + 5)), atol=1e-3)


def test_one_map_leaves_the_coasts_of_the_next_as_they_were():
    globe = field(np.arange(-85, 90, 10), np.arange(0, 360, 10))
    first, second = (mesh_and_coasts(globe)[1][0].get_xydata() for _ in range(2))
    assert np.isnan(second).any()
    assert_allclose(first, second)
