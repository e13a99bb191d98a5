"""Python values to JSON, those of numpy, pandas and Pydantic included, importing none of them."""

import os
from collections import deque
from collections.abc import Mapping, MappingView
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from tercet.signatures.hints import package_of


def simplify(value: Any) -> Any:
    """A plainer form of a value that msgspec does not know. An arbitrary object has none."""
    cls = type(value)
    if serializer := getattr(cls, "__pydantic_serializer__", None):
        return msgspec.Raw(serializer.to_json(value, **PYDANTIC_OPTIONS))
    packages = set(map(package_of, cls.__mro__))
    if "pandas" in packages:
        return _from_pandas(value)
    if "numpy" in packages:
        return _from_numpy(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if "ipaddress" in packages or cls.__module__ == "pydantic.networks":
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if "sqlite3" in packages and cls.__name__ == "Row" and len(row := dict(value)) == len(value):
        return row  # unless two columns share a name
    if isinstance(value, deque | range | MappingView):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, str | date):
        return value.isoformat() if isinstance(value, date) else str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"{cls.__name__} has no JSON form")


def _from_numpy(value: Any) -> Any:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind is None or kind == "c":
        raise TypeError(f"{type(value).__name__} has no JSON form")
    if kind in "mM" and value.dtype.name.endswith("[ns]"):
        # Python has no nanoseconds, so `tolist` would give bare integers.
        value = value.astype(f"{kind}8[us]")
    elif kind == "f" and value.dtype.itemsize != 8:
        # By way of text, so that a 32-bit 0.1 does not become 0.10000000149011612.
        value = value.astype(str).astype(float)
    return value.tolist()


def _from_pandas(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.to_pytimedelta()  # type: ignore[attr-defined]
    if type(value).__name__ in ("Period", "Interval"):
        return str(value)
    if hasattr(value, "columns"):
        table = value.reset_index() if _is_labelled(value.index) else value
        if not table.columns.is_unique:
            raise TypeError("a table with two columns of one name has no JSON form")
        return table.to_dict("records")
    if hasattr(value, "to_dict") and _is_labelled(value.index):
        return value.to_dict() if value.index.is_unique else value.reset_index()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _is_labelled(index: Any) -> bool:
    """Whether an index is data, such as the keys of a group-by, rather than row numbers."""
    return bool(len(index)) and (index.name is not None or index.dtype.kind not in "iu")


encode = msgspec.json.Encoder(enc_hook=simplify).encode
# Numbers stay as they were written, so that 5.0000000000000000001 is not mistaken for 5.
read_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
write_exactly = msgspec.json.Encoder(decimal_format="number").encode


def plain(value: Any) -> Any:
    """The value as JSON would give it back."""
    return msgspec.json.decode(encode(value))


# Pydantic's warnings quote values, and the check of the serialised shape finds the same faults.
PYDANTIC_OPTIONS: dict[str, Any] = {"by_alias": True, "warnings": False, "fallback": plain}
