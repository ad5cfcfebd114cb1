"""Connecting through PyMySQL, which otherwise loads all certificates for each connection and parses rows slowly."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import starmap
from ssl import SSLContext
from typing import Any

import pymysql
from pymysql.converters import convert_datetime

_NULL = 0xFB  # A lower first byte is the length of a cell, and a higher one tells how many bytes hold that.
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}

_Reader = Callable[[bytes], Any]


class Connection(pymysql.Connection):  # type: ignore[misc]
    def _create_ssl_ctx(self, sslp: Any) -> SSLContext:
        """Without TLS options it encrypts where the server can, and checks no certificate. One context serves all."""
        return super()._create_ssl_ctx(sslp) if sslp else _preferred_tls()

    def _read_query_result(self, unbuffered: bool = False) -> Any:
        count = super()._read_query_result(unbuffered)
        if (result := self._result).unbuffered_active:
            result._read_row_from_packet = partial(_row, list(starmap(_reader, result.converters)))
        return count


@cache
def _preferred_tls() -> SSLContext:
    context: SSLContext = pymysql.Connection(defer_connect=True).ctx
    return context


def _reader(encoding: str | None, convert: Callable[[Any], Any] | None) -> _Reader:
    """One function for a column's cells, which for numbers and most text is Python's own."""
    if encoding is None or convert in (int, float):
        return convert or bytes
    if convert is None and encoding == "utf8":
        return bytes.decode
    then = _moment if convert is convert_datetime else convert or str
    return lambda cell: then(cell.decode(encoding))


def _row(readers: Sequence[_Reader], packet: Any) -> tuple[Any, ...]:
    """The row that PyMySQL would make of a packet, without its four calls for each cell."""
    data, end = packet.get_all_data(), 0
    row: list[Any] = []
    for read in readers:
        length, start = data[end], end + 1
        if length >= _NULL:
            if length == _NULL:
                row.append(None)
                end = start
                continue
            start += _LENGTH_BYTES[length]
            length = int.from_bytes(data[end + 1 : start], "little")
        end = start + length
        row.append(read(data[start:end]))
    return tuple(row)


def _moment(text: str) -> datetime | str:
    """One that the calendar lacks, such as a zero date, stays text."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text
