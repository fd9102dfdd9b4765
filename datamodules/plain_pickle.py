"""Unpickles lists, bytes and flat arrays. The file gets no hold on any real class or function."""

import pickle
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


class _Dtype:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code
        if self.code not in ("b1", "u1", "i1", "i4", "i8", "f4", "f8"):
            raise pickle.UnpicklingError(f"it holds an array of type {self.code!r}")

    def __setstate__(self, state: tuple) -> None:
        self.code = (">" if state[1] in (">", b">") else "<") + self.code


class _Array:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        *_, dtype, _, data = state
        self.values = _from_buffer(data, dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return self.values


def _from_buffer(data: bytes, dtype: _Dtype, *_: object) -> NDArray:
    return np.frombuffer(data, dtype.code)


def _bytes(data: str | bytes = b"", *_: object) -> bytes:
    """Protocol 2 has no bytes, so Python 3 writes them as Latin-1 text."""
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


STAND_INS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if path not in STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {path!r}, and only plain data is loaded")
        # A fresh function each time, because a pickle can set attributes on what it is given.
        return lambda *arguments: STAND_INS[path](*arguments)


def load_plain(file: BinaryIO) -> Any:
    """Arrays come back flat, as something that `np.asarray` takes. Python 2's `str` is bytes."""
    return _PlainUnpickler(file, encoding="bytes").load()
