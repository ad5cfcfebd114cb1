"""A tap's catalog: getting it, and selecting one stream in it."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...config.reader import suggest
from ...records.errors import bad_configuration
from ...records.rows import parse_json
from .settings import SingerSourceSettings
from .tap import Tap

Catalog = dict[str, Any]
Entry = dict[str, Any]

STREAMS_LISTED = 30


def discover(tap: Tap) -> Catalog | None:
    """Ask the tap for its catalog. None for a tap that has no discovery, and sends its data whatever it is asked."""
    document = bytearray()
    with closing(tap.lines("--discover")) as lines:
        for line in lines:
            if not document and not line.lstrip().startswith(b"{"):
                continue
            if not document and "type" in _object_in(line):
                return None
            document += line
    return _catalog_in(bytes(document))


def from_file(name: str, directory: str) -> Catalog:
    try:
        catalog = _catalog_in(Path(directory, name).read_bytes())
    except OSError as error:
        raise bad_configuration(f"The source's `catalog` cannot be read: {error.strerror}.") from None
    if catalog is None:
        raise bad_configuration("The source's `catalog` is not JSON with a list of `streams`.")
    return catalog


def select(catalog: Catalog, settings: SingerSourceSettings, *, is_incremental: bool) -> set[str]:
    """Select the stream in the catalog, and return the names that its messages may bear."""
    chosen = _choose(catalog["streams"], settings.stream)
    own = _own_metadata(chosen)
    if not (settings.catalog and _is_selected(chosen)):  # A selection that the user made stands.
        for entry in catalog["streams"]:
            _own_metadata(entry)["selected"] = entry is chosen
        chosen.setdefault("schema", {})["selected"] = True  # Where taps older than metadata look.
        for field in chosen["metadata"]:
            if field["metadata"].get("inclusion") != "unsupported":
                field["metadata"].setdefault("selected", True)
    if key := settings.replication_key:
        fields = chosen.get("schema", {}).get("properties") or [key]
        if key not in fields:
            raise bad_configuration(f"The stream has no field `{key}`. {suggest(key, fields)}")
        own |= {"replication-method": "INCREMENTAL", "replication-key": key}
        chosen |= {"replication_method": "INCREMENTAL", "replication_key": key}
    elif not is_incremental and not chosen.get("replication_method"):
        own.setdefault("replication-method", own.get("forced-replication-method", "FULL_TABLE"))
    return {chosen[key] for key in ("tap_stream_id", "stream", "stream_alias") if chosen.get(key)}


def _choose(entries: list[Entry], stream: str | None) -> Entry:
    if stream:
        found = [e for e in entries if _id_of(e) == stream] or [e for e in entries if e.get("stream") == stream]
    else:
        found = list(filter(_is_selected, entries)) or entries
    if len(found) == 1:
        return found[0]
    names = list(map(_id_of, found or entries))
    if stream and not found:
        raise bad_configuration(f"The tap has no stream `{stream}`. {suggest(stream, names)}")
    listed = ", ".join(names[:STREAMS_LISTED]) + (", …" if len(names) > STREAMS_LISTED else "")
    advice = f"Set `stream` to one of: {listed}." if names else "Check its `config`."
    raise bad_configuration(f"A sync reads one stream, and the tap has {len(names)}. {advice}")


def _id_of(entry: Entry) -> str:
    return str(entry.get("tap_stream_id") or entry.get("stream"))


def _is_selected(entry: Entry) -> bool:
    return bool(_own_metadata(entry).get("selected", entry.get("schema", {}).get("selected")))


def _own_metadata(entry: Entry) -> dict[str, Any]:
    """The metadata of the stream itself, not of its fields. It is added if there is none."""
    items = entry["metadata"] = entry.get("metadata") or []
    if all(item.get("breadcrumb") for item in items):
        items.append({"breadcrumb": [], "metadata": {}})
    own: dict[str, Any] = next(item for item in items if not item.get("breadcrumb"))["metadata"]
    return own


def _catalog_in(document: bytes) -> Catalog | None:
    catalog = _object_in(document)
    streams = catalog.get("streams")
    return catalog if isinstance(streams, list) and all(map(_is_entry, streams)) else None


def _is_entry(entry: Any) -> bool:
    if not (isinstance(entry, dict) and isinstance(entry.get("schema", {}), dict)):
        return False
    items = entry.get("metadata") or []
    return isinstance(items, list) and all(isinstance(i, dict) and isinstance(i.get("metadata"), dict) for i in items)


def _object_in(document: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := parse_json(document), dict):
            return value
    return {}
