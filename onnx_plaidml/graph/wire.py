"""Take the large tensors out of a model's file before it is parsed.

Protobuf would hold the file, a copy of each tensor, and another copy while a tensor is read.
"""

import io
import os
import struct
from typing import IO, Any

import onnx

from onnx_plaidml import blobs

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"].full_name
_RANGE = struct.Struct("<QQ")
_DEEPEST = 100  # as protobuf's own parser


class Outline:
    """A model in which each large `raw_data` is a note of where the bytes are in the file."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._mark = os.urandom(16)  # so that no tensor can pass for a note
        try:
            self.data = self._message(onnx.ModelProto.DESCRIPTOR, size, 0)
        except ValueError:  # the parser decides what is wrong
            file.seek(0)
            self.data = file.read()

    def range_of(self, raw_data: bytes) -> tuple[int, int] | None:
        """The offset and the size, if this is a note."""
        return _RANGE.unpack(raw_data[16:]) if raw_data.startswith(self._mark) else None

    def _message(self, descriptor: Any, size: int, depth: int) -> bytes:
        file = self._file
        parts: list[bytes] = []
        end = file.tell() + size
        while file.tell() < end:
            if not (tag := self._number()) >> 3:
                raise ValueError
            parts.append(_encoded(tag))
            if tag & 7 == _VARINT:
                parts.append(_encoded(self._number()))
            elif tag & 7 in (_FIXED32, _FIXED64):
                parts.append(file.read(4 if tag & 7 == _FIXED32 else 8))
            elif tag & 7 == _BYTES and (length := self._number()) <= end - file.tell():
                contents = self._field(descriptor, tag >> 3, length, depth)
                parts += _encoded(len(contents)), contents
            else:
                raise ValueError
        if file.tell() != end:
            raise ValueError
        return b"".join(parts)

    def _field(self, descriptor: Any, number: int, size: int, depth: int) -> bytes:
        field = descriptor.fields_by_number.get(number) if size >= blobs.SMALLEST else None
        if field and field.full_name == _RAW_DATA:
            return self._mark + _RANGE.pack(self._file.seek(size, io.SEEK_CUR) - size, size)
        if field and field.message_type and depth < _DEEPEST:
            return self._message(field.message_type, size, depth + 1)
        return self._file.read(size)

    def _number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self._file.read(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError


def _encoded(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
