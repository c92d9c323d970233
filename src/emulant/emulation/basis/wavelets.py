"""The wavelet basis: runs reduced to the wavelets in which they vary by more than their noise."""

import warnings
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.emulation.basis.components import Settings
from emulant.emulation.basis.fitting import Fitted, fit_basis
from emulant.emulation.decomposition.principal import Decomposition, decompose
from emulant.emulation.space import Space

WAVELET = "sym4"


def fit_wavelets(
    space: Space, inputs: Array, found: Decomposition, settings: Settings, shape: tuple[int, ...]
) -> Fitted:
    """Fit the components of the runs' significant wavelets. The others join the remainder."""
    centred = found.centred()
    smooth, kept = denoise(centred, shape)
    smooth *= found.variance > 0
    runs = found.runs.holding(smooth)
    model, held_out, choices = fit_basis(space, inputs, decompose(runs, found.weights), settings)
    noise = model.remainder.noise + (centred - smooth).var(0, ddof=1)
    model = replace(model, mean=found.mean, remainder=replace(model.remainder, noise=noise))
    return Fitted(model, held_out, choices | {"wavelets": f"{kept} of type {WAVELET}"})


def denoise(centred: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
    """Project centred runs (runs, cells) on the wavelets that stand out, and count those.

    Most of the finest wavelets hold only noise, so their median variance measures it.
    """
    import pywt

    axes = tuple(1 + i for i, size in enumerate(shape) if size >= 8)
    if not axes:
        return centred, centred.shape[1]
    level = max(1, int(np.log2(min(shape[axis - 1] for axis in axes))) - 2)
    with warnings.catch_warnings(action="ignore"):  # That coarse wavelets touch the edges.
        bands = pywt.wavedecn(centred.reshape(-1, *shape), WAVELET, level=level, axes=axes)
    noise = np.median(bands[-1]["d" * len(axes)].var(0))
    threshold, kept = noise * (1 + 3 * np.sqrt(2 / len(centred))), bands[0][0].size
    for band in (band for details in bands[1:] for band in details.values()):
        stands_out = band.var(0) > threshold
        band *= stands_out
        kept += int(stands_out.sum())
    smooth = pywt.waverecn(bands, WAVELET, axes=axes)[(slice(None), *map(slice, shape))]
    return smooth.reshape(centred.shape), kept
