"""Values from C and from libraries, such as dates and data frames, taken apart into plain data and put together."""

import array
import copyreg
import hashlib
import pickle
import pkgutil
import sys
import warnings
from importlib import import_module
from typing import Any

import numpy as np

from zoo.runs.snapshot.data import loaded

# All that a file may have called, by the names under which their objects pickle. Each only builds a value.
_BUILDERS = """array:array builtins:bytearray builtins:complex builtins:iter builtins:range builtins:slice
    datetime:date datetime:datetime datetime:time datetime:timedelta datetime:timezone decimal:Decimal
    fractions:Fraction itertools:count itertools:cycle uuid:UUID zoneinfo:ZoneInfo._unpickle pytz:_UTC pytz:_p
    pandas._libs.tslibs.timestamps:_unpickle_timestamp pandas._libs.tslibs.timedeltas:_timedelta_unpickle
    pandas._libs.tslibs.nattype:_nat_unpickle""".split()  # noqa: SIM905
_PACKAGES = {name.partition(":")[0].partition(".")[0] for name in _BUILDERS}


def take_apart(value: Any) -> tuple[str, list[Any], Any] | None:
    """The builder, arguments and state that ``put_together`` takes, or None if it is no such value."""
    if type(value).__module__.partition(".")[0] not in _PACKAGES:
        return None
    if (pandas := sys.modules.get("pandas")) and type(value) in (pandas.DataFrame, pandas.Series):
        return _frame_parts(value)
    try:
        with warnings.catch_warnings(action="ignore"):  # itertools loses this in Python 3.14
            builder, arguments, *state = value.__reduce_ex__(2 if isinstance(value, array.array) else 4)
    except (TypeError, ValueError):
        return None
    if builder is copyreg.__newobj__:  # type: ignore[attr-defined]
        builder, *arguments = arguments
        arguments, state = ([value.hex], []) if builder.__name__ == "UUID" else (arguments, state)
    name = next((name for name in _BUILDERS if loaded(name) == builder), None)
    return None if name is None else (name, list(arguments), state[0] if state else None)


def put_together(name: str, arguments: list[Any], state: Any) -> Any:
    if name in ("DataFrame", "Series"):
        return _frame(name, *arguments)
    if name not in _BUILDERS or (name == "builtins:iter" and len(arguments) != 1):  # with two, it calls the first
        raise TypeError(f"{name} builds no value")
    value = pkgutil.resolve_name(name)(*arguments)
    if state is not None:
        with warnings.catch_warnings(action="ignore"):
            value.__setstate__(state)
    return value


def _frame_parts(data: Any) -> tuple[str, list[Any], None]:
    frame = data.to_frame() if data.ndim == 1 else data
    columns = [_column_parts(column) for _, column in frame.items()]
    labels = data.name if data.ndim == 1 else _index_parts(frame.columns)
    return type(data).__name__, [columns, _index_parts(frame.index), labels, dict(data.attrs)], None


def _frame(kind: str, columns: list[Any], rows: Any, labels: Any, attributes: dict[Any, Any]) -> Any:
    pd = import_module("pandas")
    index = _index(*rows)
    frame = pd.DataFrame({i: _column(*column).set_axis(index) for i, column in enumerate(columns)}, index)
    data = frame[0].rename(labels) if kind == "Series" else frame.set_axis(_index(*labels), axis=1)
    data.attrs = attributes
    return data


def _index_parts(index: Any) -> list[Any]:
    names = list(index.names)
    if type(index).__name__ == "RangeIndex":
        return [range(index.start, index.stop, index.step), names, None]
    levels = [_column_parts(index.get_level_values(level).to_series()) for level in range(index.nlevels)]
    return [levels, names, getattr(index, "freqstr", None)]


def _index(levels: Any, names: list[Any], frequency: str | None) -> Any:
    pd = import_module("pandas")
    if isinstance(levels, range):
        return pd.RangeIndex.from_range(levels, names[0])
    columns = [_column(*level) for level in levels]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(columns, names=names)
    index = pd.Index(columns[0], columns[0].dtype, name=names[0])
    return type(index)(index, freq=frequency) if frequency else index


def _column_parts(column: Any) -> list[Any]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return [column.to_numpy(copy=True), "numpy", None]
    if dtype.name == "category":
        return [column.cat.codes.to_numpy(copy=True), "category", [_index_parts(dtype.categories), dtype.ordered]]
    if zone := getattr(dtype, "tz", None):
        return [column.dt.tz_convert(None).to_numpy(copy=True), "zoned", zone]
    if dtype.kind in "biuf" or dtype.name in ("str", "string"):
        return [column.to_numpy(object, na_value=None), "nullable", dtype.name]
    raise TypeError(dtype)


def _column(values: np.ndarray, kind: str, detail: Any) -> Any:
    pd = import_module("pandas")
    if kind == "category":
        return pd.Series(pd.Categorical.from_codes(values, _index(*detail[0]), detail[1]))
    column = pd.Series(values, dtype=detail if kind == "nullable" else values.dtype)
    return column.dt.tz_localize("UTC").dt.tz_convert(detail) if kind == "zoned" else column


def mujoco_arrays(value: Any) -> dict[str, np.ndarray]:
    """Of an ``MjData``, the arrays that hold no indices; of anything else, none."""
    if type(value) is not loaded("mujoco:MjData"):
        return {}
    members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    arrays = {name: member for name, member in members.items() if isinstance(member, np.ndarray) and member.size}
    return {name: array for name, array in arrays.items() if array.dtype.kind == "f" or name == "eq_active"}


class _Digest:
    """As the file of a pickle."""

    def __init__(self, most_bytes: int) -> None:
        self.hash, self.bytes_left = hashlib.sha256(), most_bytes

    def write(self, data: Any) -> None:
        self.bytes_left -= memoryview(data).nbytes
        if self.bytes_left < 0:
            raise OverflowError
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def fingerprint(value: Any, most_bytes: int = 2**26) -> str | None:
    """Equal for equal values. None if pickle cannot tell, or would take too long. The pickle is never loaded."""
    digest = _Digest(most_bytes)
    try:
        with warnings.catch_warnings(action="ignore"):
            pickle.dump(value, digest, protocol=5)
    except Exception:
        return None
    return digest.hash.hexdigest()
