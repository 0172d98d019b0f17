"""MATLAB's level 5 format. Written here because scipy.io.savemat needs each array in memory."""

from __future__ import annotations

import math
import re
import struct
from typing import BinaryIO

import numpy as np

from hil.analysis.export.fields import distinct, fields_of, timed_chunks
from hil.bundle import Bundle
from hil.errors import InputError

_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _UTF16 = 1, 5, 6, 9, 14, 17
_CELL_CLASS, _CHAR_CLASS, _DOUBLE_CLASS = 1, 4, 6
_LARGEST_VARIABLE_BYTES = 2**31 - 1024
_INDEX = "signal_names"
_KEYWORDS = re.compile(
    "break|case|catch|classdef|continue|else|elseif|end|for|function|global|if|otherwise|parfor|"
    "persistent|return|spmd|switch|try|while"
)


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    # MATLAB allows 63 characters, and a clash adds a few.
    return (word if word[:1].isalpha() and not _KEYWORDS.fullmatch(word) else f"x_{word}")[:58]


def _element(kind: int, data: bytes) -> bytes:
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def _array_head(array_class: int, shape: tuple[int, ...], name: str) -> bytes:
    return (
        _element(_UINT32, struct.pack("<II", array_class, 0))
        + _element(_INT32, struct.pack(f"<{len(shape)}i", *shape))
        + _element(_INT8, name.encode())
    )


def _text(text: str) -> bytes:
    data = re.sub("[^\0-\uffff]", "\ufffd", text).encode("utf-16-le", errors="replace")
    shape = (1 if data else 0, len(data) // 2)
    return _element(_MATRIX, _array_head(_CHAR_CLASS, shape, "") + _element(_UTF16, data))


def write_mat(bundle: Bundle, file: BinaryIO) -> None:
    fields, count = fields_of(bundle), len(bundle)
    names = distinct([_INDEX, *(field.name for field in fields)], _identifier)[1:]
    file.write(b"MATLAB 5.0 MAT-file, written by bdsim-hil".ljust(116) + bytes(8) + b"\0\1IM")
    starts = {}
    for name, field in zip(names, fields, strict=True):
        size = count * math.prod(field.shape) * 8
        if size > _LARGEST_VARIABLE_BYTES:
            raise InputError(
                f'{bundle.path}: "{field.name}" takes {size / 2**30:.1f} GB, and a .mat file holds '
                "2 GB a variable. Export to .csv or .mcap."
            )
        head = _array_head(_DOUBLE_CLASS, (count, *(field.shape or (1,))), name)
        file.write(struct.pack("<II", _MATRIX, len(head) + 8 + size) + head)
        file.write(struct.pack("<II", _DOUBLE, size))
        # MATLAB keeps arrays column by column.
        columns = np.arange(field.columns.start, field.columns.stop).reshape(field.shape)
        for column in columns.ravel(order="F"):
            starts[column] = file.tell()
            file.seek(count * 8, 1)
    cells = [*names, *(field.name for field in fields), *(field.unit for field in fields)]
    index = _array_head(_CELL_CLASS, (len(fields), 3), _INDEX) + b"".join(map(_text, cells))
    file.write(_element(_MATRIX, index))
    done = 0
    for chunk in timed_chunks(bundle):
        for column, start in starts.items():
            file.seek(start + done * 8)
            file.write(chunk[:, column].tobytes())
        done += len(chunk)
