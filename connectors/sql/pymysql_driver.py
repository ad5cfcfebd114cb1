"""Connecting through PyMySQL, which otherwise loads all certificates for each connection and parses rows slowly."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from ssl import SSLContext
from typing import Any

import pymysql
from pymysql.converters import convert_datetime

_NULL = 0xFB  # A lower first byte is the length of a cell, and a higher one tells how many bytes hold that.
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}

_Reader = tuple[str | None, Callable[[Any], Any] | None]  # A column's encoding and its converter.


class Connection(pymysql.Connection):  # type: ignore[misc]
    def _create_ssl_ctx(self, sslp: Any) -> SSLContext:
        """Without TLS options it encrypts where the server can, and checks no certificate. One context serves all."""
        return super()._create_ssl_ctx(sslp) if sslp else _preferred_tls()

    def _read_query_result(self, unbuffered: bool = False) -> Any:
        count = super()._read_query_result(unbuffered)
        if (result := self._result).unbuffered_active:
            readers = [(code, _moment if it is convert_datetime and code else it) for code, it in result.converters]
            result._read_row_from_packet = partial(_row, readers)
        return count


@cache
def _preferred_tls() -> SSLContext:
    context: SSLContext = pymysql.Connection(defer_connect=True).ctx
    return context


def _row(readers: Sequence[_Reader], packet: Any) -> tuple[Any, ...]:
    """The row that PyMySQL would make of a packet, without its four calls for each cell."""
    data, end = packet.get_all_data(), 0
    row: list[Any] = []
    for encoding, convert in readers:
        length, start = data[end], end + 1
        if length >= _NULL:
            if length == _NULL:
                row.append(None)
                end = start
                continue
            start += _LENGTH_BYTES[length]
            length = int.from_bytes(data[end + 1 : start], "little")
        end = start + length
        value = data[start:end].decode(encoding) if encoding else data[start:end]
        row.append(convert(value) if convert else value)
    return tuple(row)


def _moment(text: str) -> datetime | str:
    """One that the calendar lacks, such as a zero date, stays text."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text
