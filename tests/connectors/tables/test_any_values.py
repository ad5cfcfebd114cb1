"""Random rows, in random batches of each internal form, read back equal from every table and file, or fail."""

import os
import random
import uuid

import pytest

from rowcall.records.column_types import TEXT, type_named
from rowcall.records.columns import Columns, TextRows
from rowcall.records.copy_text import ABSENT, NULL, CopyCells
from rowcall.records.losses import with_loss
from rowcall.records.values import as_text, canonical
from support.clouds import CLOUDS
from support.places import KINDS, Place, parsed
from support.warehouses import WAREHOUSES, warehouse_of_kind

from .conftest import emptied_mariadb

SEEDS = range(int(os.environ.get("VALUE_SEEDS", "2")))  # Set it higher for a longer search.
ROWS, COLUMNS = 40, 14


def digits(chance, most):
    return str(chance.randrange(10 ** chance.randint(1, most)))


def decimal(chance, before, after):
    return f"{chance.choice(['', '-'])}{digits(chance, before)}.{digits(chance, after)}1"


def clock(chance):
    fraction = chance.choice(["", ".5", f".{digits(chance, 5)}1"])
    return f"{chance.randrange(24):02}:{chance.randrange(60):02}:{chance.randrange(60):02}{fraction}"


def day(chance):
    return f"{chance.choice([1, 1600, 1969, 2026, 9998]):04}-{chance.randint(1, 12):02}-{chance.randint(2, 28):02}"


def text(chance):
    odd = ["007", "+49", "1e3", " 7", "t", "NaN", "null", "2026-02-30", "\\\\N", "10:00:00.1234567", "\\\\x00", ""]
    letters = chance.choices(["a", "é", "😀", " ", '"', "'", ",", "\\t", "\\n", "\\r", "\\\\", "%", "\ufeff"], k=3)
    return chance.choice([chance.choice(odd), "".join(letters), digits(chance, 3), decimal(chance, 2, 2), day(chance)])


# By a source's type: a cell as COPY would give it.
CELLS = {
    "boolean": lambda c: c.choice("tf"),
    "integer": lambda c: c.choice([digits(c, 9), "-2147483648", "0"]),
    "bigint": lambda c: c.choice([digits(c, 18), str(2**63 - 1), str(-(2**53) - 1)]),
    "numeric": lambda c: c.choice([decimal(c, 3, 3), decimal(c, 25, 25), digits(c, 30), "NaN"]),
    "numeric(8,3)": lambda c: f"{digits(c, 5)}.{c.randrange(1000):03}",
    "real": lambda c: c.choice([decimal(c, 2, 2), "1e+30", "1e-30", "Infinity"]),
    "double precision": lambda c: c.choice([repr(c.uniform(-9, 9)), "1.2e-45", "1e+300", "7", "NaN"]),
    "date": lambda c: c.choice([day(c), day(c), "infinity", "0044-03-15 BC"]),
    "time without time zone": clock,
    "timestamp without time zone": lambda c: f"{day(c)} {clock(c)}",
    "timestamp with time zone": lambda c: f"{day(c)} {clock(c)}+00",
    "uuid": lambda c: str(uuid.UUID(int=c.getrandbits(128))),
    "bytea": lambda c: "\\\\x" + c.randbytes(c.randrange(3)).hex(),
    "jsonb": lambda c: c.choice(['{"a": [1, 2.50, null]}', "[]", '"7"', "7", "true", '{"é": "a\\\\tb"}']),
    "text": text,
}
SPELT = ("bigint", "numeric(8,3)", "timestamp without time zone", "time without time zone", "timestamp with time zone")
UNDECLARED = ("boolean", "bigint", "numeric", "text")
CHOSEN = [*CELLS, "smallint", "numeric(4,1)", "varchar(3)", "timestamp(0)", "time(3)"]


class Scene:
    """Rows of random columns. A source declares some of them, and `types` gives some another type."""

    def __init__(self, chance):
        self.sources = {"id": "integer"} | {f"c{n}": chance.choice([*CELLS, "text", "text"]) for n in range(COLUMNS)}
        fields = list(self.sources)[1:]
        self.declared = {f: kind for f, kind in self.sources.items() if kind not in UNDECLARED or chance.random() < 0.5}
        self.types = {field: self._near(chance, self.sources[field]) for field in fields[: COLUMNS // 2]}
        makers = {field: CELLS[kind] for field, kind in self.sources.items()}
        for field in fields[-3:]:  # Text that spells another type.
            self.sources[field], makers[field] = "text", CELLS[chance.choice(SPELT)]
            self.declared |= {field: "text"} if field in self.declared else {}
        self.inferred, self.lines = {}, []
        for number in range(ROWS):
            filled = chance.sample(fields, 3)  # Few, since one misfit fails the whole row.
            cells = [makers[f](chance) if f in filled else chance.choice([NULL, ABSENT]) for f in fields]
            self.lines.append("\t".join([str(number), *cells]).encode())

    @staticmethod
    def _near(chance, source):
        model = type_named(source)
        alike = [
            n for n in CHOSEN if type_named(n).is_number == model.is_number and type_named(n).has_date == model.has_date
        ]
        return chance.choice(chance.choice([CHOSEN, alike]))

    def as_lines(self, start=0, end=ROWS):
        return TextRows.of(self.lines[start:end], {f: CopyCells.of([], kind) for f, kind in self.sources.items()})

    def as_cells(self, start, end):
        return Columns(self.as_lines(start, end).columns, end - start)

    def as_values(self, start, end):
        return Columns({f: cells.decoded() for f, cells in self.as_lines(start, end).columns.items()}, end - start)

    def as_dicts(self, start, end):
        return list(self.as_lines(start, end))

    def type_of(self, field):
        return type_named(self.types.get(field) or self.inferred.get(field) or self.declared.get(field, ""))


@pytest.fixture(params=[kind for kind in KINDS if kind.values[0] not in CLOUDS])  # Their emulators are too slow.
def place(request, tmp_path):
    kind = request.param
    if kind in WAREHOUSES:
        return Place(kind, tmp_path, warehouse_of_kind(kind, tmp_path, request.getfixturevalue))
    server = request.getfixturevalue("warehouse") if kind == "postgres" else None
    return Place(kind, tmp_path, emptied_mariadb(request) if kind == "mariadb" else server)


def is_same(place, scene, field, got, sent):
    if sent is None or got is None:
        return got == sent or (place.kind == "csv" and not (got or sent))
    if place.kind == "jsonl":
        return got == sent
    column = (scene.type_of(field) if place.has_types else None) or type_named(scene.sources[field])
    if place.kind == "csv":
        return (parsed(got) if scene.type_of(field) == type_named("jsonb") else got) in (sent, as_text(sent))
    if column.is_json:
        got = parsed(got)
    elif column.family == "time" and place.kind == "mariadb":
        got = str(got)
    elif column.family == "timestamp" and place.kind == "clickhouse":  # It has no time without a zone.
        got = got.replace(tzinfo=None)
    return canonical(column, got) == canonical(column, sent)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_form_of_a_batch_gives_equal_values_or_a_failed_row(place, seed):
    chance = random.Random(f"{seed} {place.kind}")
    scene, rule, verdicts = Scene(chance), chance.choice(["round", "null"]) if seed % 2 else "fail", []
    keys = {"types": scene.types, "on_inexact": {} if rule == "fail" else {"*": rule}, "infer_types": seed % 3 == 1}
    sent = {row["id"]: row for row in scene.as_lines()}
    for form in (scene.as_dicts, scene.as_values, scene.as_cells, scene.as_lines):
        cuts = [0, *sorted(chance.sample(range(1, ROWS), chance.randrange(5))), ROWS]
        place.renew()
        failed = sorted(place.run(*((rows, scene.declared) for rows in map(form, cuts, cuts[1:])), **keys))
        scene.inferred, found = place.inferred, place.rows(list(scene.sources))
        verdicts.append((failed, place.inferred))

        assert sorted([*found, *failed]) == list(sent)
        assert found, "every row failed"
        assert verdicts[-1] == verdicts[0], form.__name__
        assert scene.inferred or not (keys["infer_types"] and place.has_types)
        for number, row in found.items():
            for field in scene.sources:
                value = with_loss(scene.type_of(field) or TEXT, rule, sent[number].get(field))
                about = form.__name__, scene.sources[field], scene.type_of(field), row.get(field), value
                assert is_same(place, scene, field, row.get(field), value), about
