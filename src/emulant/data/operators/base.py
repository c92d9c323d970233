"""What every operator can do: compose, describe itself as a dict, and act on a labelled field."""

import inspect
import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.data import cf
from emulant.data.geometry import find_coordinate, is_numeric, with_bounds
from emulant.data.layout import Layout
from emulant.data.missing import as_missing
from emulant.data.operators.linear import LinearMap, Sparse, filled, normalised, scaled
from emulant.errors import InputError, unknown

Step = tuple[LinearMap, Layout]
CACHED = 2**16  # About this many values are mapped at a time.


class Operator(ABC):
    """A linear summary of an output. `a | b` applies `a` and then `b`."""

    kinds: ClassVar[dict[str, type["Operator"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind, Operator.kinds[kind] = kind, cls

    def __init__(self, **arguments: Any) -> None:
        self.arguments: dict[str, Any] = json.loads(json.dumps(arguments, default=_plain))
        self.parts: tuple[Operator, ...] = (self,)
        least = self.arguments.get("min_coverage")
        if least is not None and not (isinstance(least, int | float) and 0 <= least <= 1):
            raise InputError(f"min_coverage is {least!r}. Give a fraction from 0 to 1.")

    @abstractmethod
    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        """Return the map and the new layout. With `partial`, periods may be partly covered."""

    def reduces(self, observed: Layout) -> bool:
        """Whether a field still has the detail that this operator removes."""
        return False

    def of_degree(self, degree: int) -> "Operator":
        """Return this operator with polynomials of that degree, wherever it interpolates."""
        return self

    @property
    def min_coverage(self) -> float | None:
        """The share of a mean's region that must have values, if one is stated."""
        return self.arguments.get("min_coverage")

    def to_dict(self) -> Any:
        """Describe the operator as a dict that `from_dict` reads, and a chain as a list of them."""
        return {"kind": self.kind, **{k: v for k, v in self.arguments.items() if v is not None}}

    def __call__(self, data: xr.DataArray | xr.Dataset, name: str | None = None) -> xr.DataArray:
        """Apply the operator to a labelled field, or to the variable `name` of a Dataset.

        Means leave missing values out. The runs of an ensemble are treated one by one.
        """
        field = with_bounds(data, name)
        runs = field.transpose("run", ...) if "run" in field.dims else field.expand_dims("run")
        values = as_missing(runs.to_numpy()).reshape(len(runs), -1)
        alike = defaultdict(list)  # Runs with the same gaps share one map.
        for run, row in enumerate(values):
            alike[np.packbits(np.isnan(row)).tobytes()].append(run)
        mapped = np.empty(0)
        for group in alike.values():
            valid = ~np.isnan(values[group[0]])
            linear, layout = self.step(layout_of(runs.isel(run=0, drop=True), valid))
            mapped = mapped if mapped.size else np.empty((len(runs), layout.size))
            for some in np.array_split(group, -(-len(group) // (1 + CACHED // valid.size))):
                mapped[some] = np.where(layout.valid, (linear @ values[some].T).T, np.nan)
        result = layout.restore(mapped, ["run"])
        result = result.assign_coords({k: c for k, c in runs.coords.items() if c.dims == ("run",)})
        return result if "run" in field.dims else result.squeeze("run")

    def __or__(self, other: "Operator") -> "Operator":
        return Chain([self, other])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(json.dumps(self.to_dict(), sort_keys=True))

    def __repr__(self) -> str:
        given = (f"{key}={value!r}" for key, value in self.to_dict().items() if key != "kind")
        return f"{type(self).__name__}({', '.join(given)})"


class Chain(Operator):
    """Operators applied in order. The empty chain changes nothing."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.parts = tuple(part for operator in operators for part in operator.parts)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        linear = LinearMap(() if self.parts else (sparse.eye_array(layout.size, format="csr"),))
        for part in self.parts:
            following, layout = part.step(layout, partial=partial)
            linear = linear.then(following)
        return linear, layout

    def to_dict(self) -> Any:
        return [part.to_dict() for part in self.parts]

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.parts))


def from_dict(description: Any) -> Operator:
    """Build an operator from `{"kind": "anomaly", "time": [1961, 1990]}`, or a chain from a list.

    Operators pass through, and None gives the operator that changes nothing.
    """
    if isinstance(description, Operator):
        return description
    if description is None or isinstance(description, list | tuple):
        return Chain([from_dict(item) for item in description or ()])
    if not isinstance(description, Mapping):
        raise InputError(f"{description!r} is no operator. Give one such as Anomaly(time=(a, b)).")
    arguments = dict(description)
    kind = arguments.pop("kind", None)
    if kind not in Operator.kinds:
        raise unknown("kind of operator", kind, Operator.kinds)
    signature = inspect.signature(Operator.kinds[kind].__init__)
    takes_axes = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for key in () if takes_axes else arguments.keys() - signature.parameters:
        raise unknown(f"setting of {kind}", key, list(signature.parameters)[1:])
    try:
        return Operator.kinds[kind](**arguments)
    except TypeError as error:
        raise InputError(f"The operator {description} is incomplete: {error}.") from error


def reduce(layout: Layout, operator: Any = None) -> Step:
    """Return an operator's map from the cells of an output, and the layout of its result."""
    return from_dict(operator).step(layout)


def layout_of(field: xr.DataArray, valid: Any) -> Layout:
    """Describe a labelled field that has values where `valid` is true."""
    name = str("value" if field.name is None else field.name)
    while name in field.coords or name in field.dims:
        name += "_"
    mask = field.copy(deep=False, data=np.reshape(valid, field.shape))
    return Layout(name, mask.to_dataset(name=name))


def named_axis(layout: Layout, name: str, *, numeric: bool = True) -> str:
    """Return the layout's own name for the axis that an operator names."""
    found = find_coordinate(layout.field, name)
    if found is None or not layout.field[found].ndim:
        raise unknown(f"axis of {layout.name!r} called", name, layout.dims)
    if numeric and not is_numeric(layout.field[found]):
        raise InputError(f"The axis {found!r} holds labels, not numbers. Use Select to pick some.")
    return found


def along(layout: Layout, dims: Sequence[str], weights: Sparse) -> Sparse:
    """Apply weights over the dimensions `dims` at each position on the others.

    The rows of `weights` take the place of the first of those dimensions.
    """
    axes = [layout.dims.index(dim) for dim in dims]
    others = [axis for axis in range(len(layout.dims)) if axis not in axes]
    first = min(axes, default=len(others))
    cells = np.arange(layout.size).reshape(layout.shape)
    cells = cells.transpose([*others[:first], *axes, *others[first:]]).ravel()
    matrix = sparse.csr_array(weights)
    if others:
        before = sparse.eye_array(math.prod(layout.shape[:first]))
        after = sparse.eye_array(math.prod(layout.shape[axis] for axis in others[first:]))
        matrix = sparse.kron(before, sparse.kron(matrix, after, format="csr"), format="csr")
    return sparse.csr_array((matrix.data, cells[matrix.indices], matrix.indptr), matrix.shape)


def replacing_axes(
    layout: Layout, dims: Sequence[str], matrix: Sparse, new: xr.Dataset | None = None, **attrs: str
) -> Step:
    """Return the step in which the axes of `new` replace `dims`. Empty rows become invalid."""
    new = xr.Dataset() if new is None else new
    grid = layout.grid.drop_vars(layout.name)
    grid = grid.drop_vars([k for k, v in grid.variables.items() if set(v.dims) & set(dims)])
    first = min(map(layout.dims.index, dims), default=0)
    sizes = [(dim, size) for dim, size in layout.field.sizes.items() if dim not in dims]
    sizes[first:first] = new.sizes.items()
    valid = filled(matrix).reshape([size for _, size in sizes])
    mask = xr.Variable([dim for dim, _ in sizes], valid, {**layout.field.attrs, **attrs})
    grid = grid.assign_coords(new.coords).assign({layout.name: mask})
    return LinearMap((matrix,)), Layout(layout.name, grid)


def averaging(
    layout: Layout,
    dims: Sequence[str],
    weights: Sparse,
    new: xr.Dataset | None = None,
    least: float | None = None,
    extent: Array | float = 1,
) -> Step:
    """Return the step that averages `dims` with each row of `weights`, over the valid cells.

    A mean is missing unless the `least` share of its region has values. The cells, valid or not,
    fill the share `extent` of each row's region.
    """
    matrix = along(layout, dims, weights)
    if least:
        shares = scaled(normalised(weights), rows=extent * np.ones(weights.shape[0]))
        matrix = scaled(matrix, rows=along(layout, dims, shares) @ layout.valid >= least - 1e-9)
    methods = cf.averaged(layout.field.attrs, dims)
    return replacing_axes(layout, dims, normalised(matrix, layout.valid), new, **methods)


def _plain(value: Any) -> Any:
    """Spell arrays and NumPy's numbers as lists and numbers, and anything else as text."""
    array = np.asarray(value)
    return (array.astype(str) if array.dtype.kind in "MO" else array).tolist()
