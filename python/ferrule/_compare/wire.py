"""Protocol Buffers' wire format. Fields stay views of the file, so no weight is ever decoded."""

from collections import defaultdict

Bytes = bytes | memoryview

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class Message:
    """The fields of one message, by number. Raises ValueError for bytes that are no message."""

    def __init__(self, data: Bytes) -> None:
        self.data = data = memoryview(data)
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._parts: dict[int, list[memoryview]] = defaultdict(list)
        self._encoded: list[tuple[int, memoryview]] = []
        at = 0
        while at < len(data):
            start = at
            tag, at = _read_varint(data, at)
            field, kind = divmod(tag, 8)
            if kind == _VARINT:
                value, at = _read_varint(data, at)
                self._numbers[field].append(_signed(value))
            elif kind == _DELIMITED:
                size, at = _read_varint(data, at)
                self._parts[field].append(data[at : at + size])
                at += size
            elif kind in (_FIXED64, _FIXED32):
                at += 8 if kind == _FIXED64 else 4
            else:
                raise ValueError("not a Protocol Buffers message")
            self._encoded.append((field, data[start:at]))
        if at > len(data):
            raise ValueError("the message is cut short")

    def number(self, field: int, fallback: int = 0) -> int:
        return self._numbers.get(field, [fallback])[-1]

    def numbers(self, field: int) -> list[int]:
        """Packed or not."""
        numbers = list(self._numbers.get(field, ()))
        for part in self._parts.get(field, ()):
            at = 0
            while at < len(part):
                value, at = _read_varint(part, at)
                numbers.append(_signed(value))
        return numbers

    def texts(self, field: int) -> list[str]:
        return [str(part, "utf-8", "surrogateescape") for part in self._parts.get(field, ())]

    def text(self, field: int) -> str:
        return "".join(self.texts(field)[-1:])

    def messages(self, field: int) -> list["Message"]:
        return [Message(part) for part in self._parts.get(field, ())]

    def message(self, field: int) -> "Message":
        """An empty one if there is none. Several are merged, as the format demands."""
        parts = self._parts.get(field, [])
        return Message(parts[0] if len(parts) == 1 else b"".join(parts))

    def has(self, field: int) -> bool:
        return field in self._parts or field in self._numbers

    def without(self, field: int) -> bytes:
        return b"".join(encoded for number, encoded in self._encoded if number != field)


def encode(field: int, value: int | str | Bytes) -> bytes:
    if isinstance(value, int):
        return _varint(field * 8 + _VARINT) + _varint(value)
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    return b"".join([_varint(field * 8 + _DELIMITED), _varint(len(value)), value])


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("the message is cut short")
