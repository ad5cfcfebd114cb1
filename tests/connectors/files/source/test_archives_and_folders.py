import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.connectors.files.source import compression
from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.records.errors import SyncError

CSV = b"id,name\n" + b"".join(b"%d,n%d\n" % (number, number) for number in range(30))
IDS = list(map(str, range(30)))


def zipped(data, names=("t.csv", "__MACOSX/._t.csv"), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", method) as archive:
        for name in names:
            archive.writestr(name, data)
    return saved.getvalue()


PACKERS = {
    "t.csv.gz": gzip.compress,
    "t.csv.bz2": bz2.compress,
    "t.csv.xz": lambda data: lzma.compress(data, preset=0),
    "t.CSV.ZST": compression.zstd.compress,
    "t.csv.zip": zipped,
    "export.zip": zipped,
}


@pytest.mark.parametrize("name", PACKERS)
def test_a_packed_file_is_read_whole_or_fails(folder, name):
    packed = PACKERS[name](CSV)
    assert folder.load(packed, name, chunk_rows=7, crashing=True).column("id") == IDS
    for damaged in (b"", packed[:-9], CSV, packed[:45] + bytes(8) + packed[53:]):
        with pytest.raises(SyncError) as failure:
            folder.load(damaged, name)
        assert failure.value.code == "bad_file"


@pytest.mark.parametrize("name", PACKERS)
def test_a_packed_file_has_the_same_limit_on_a_row(folder, monkeypatch, name):
    monkeypatch.setattr("rowcall.connectors.files.source.text.MAX_ROW_BYTES", 1000)
    with pytest.raises(SyncError) as failure:
        folder.load(PACKERS[name](CSV + b"x" * 2000), name)
    assert failure.value.code == "limit_exceeded"


def test_archives_that_would_lose_files_or_exhaust_memory_are_refused(folder, monkeypatch):
    monkeypatch.setattr(compression, "_MAX_WINDOW_BYTES", 1000)
    for name, content, words in (
        ("t.zip", zipped(CSV, ["a.csv", "b.csv"]), "holds 2: 'a.csv', 'b.csv'"),
        ("t.zip", zipped(CSV, method=zipfile.ZIP_BZIP2), "other than Deflate"),
        ("t.csv.xz", lzma.compress(CSV, preset=0), "memory to unpack"),
    ):
        with pytest.raises(SyncError, match=words):
            folder.load(content, name)


def test_folders_become_columns_and_sparks_own_files_are_skipped(folder):
    for name in ("_SUCCESS", "region=eu/_committed_12", "_temporary/0/x.parquet", "region=eu/.x.parquet.crc"):
        folder.write(f"lake/{name}", "not data")
    pq.write_table(pa.table({"id": [1]}), folder.write("lake/region=eu/day=a%2Fb/x.parquet", ""))
    folder.write("lake/region=__HIVE_DEFAULT_PARTITION__/_own.csv", "id\n2\n")
    folder.write("lake/region=us/x.jsonl", '{"id": 3, "region": "own"}\n{"id": 4}\n')
    assert folder.read("lake/**/*").rows == [
        {"id": "2", "region": None},
        {"id": 1, "region": "eu", "day": "a/b"},
        {"id": 3, "region": "own"},
        {"id": 4, "region": "us"},
    ]


@pytest.mark.parametrize("name", ["t.csv", "export.zip"])
def test_a_url_whose_server_takes_no_range_is_read(folder, name):
    content = zipped(CSV) if name in PACKERS else CSV
    with LoopbackServer(lambda request: Reply(content)) as server:
        assert folder.read(f"{server.url}/{name}", chunk_rows=20, crashing=True).column("id") == IDS


def test_a_web_address_gives_no_columns_since_it_may_hold_secrets(folder):
    with LoopbackServer(lambda request: Reply(b"id\n1\n")) as server:
        assert folder.read(server.url.replace("://", "://me:pa=ss@") + "/sig=abc/t.csv").rows == [{"id": "1"}]


def test_a_read_does_not_go_on_in_another_download_of_an_export_that_changed(folder):
    content = [CSV]
    with LoopbackServer(lambda request: Reply(content[0])) as server:
        url = f"{server.url}/t.csv"
        [start] = folder.source(url).plan(1)
        checkpoint = next(folder.source(url).read(start, 10)).checkpoint
        content[0] = b"id,name\n" + b"".join(reversed(CSV.splitlines(keepends=True)[1:]))
        with pytest.raises(SyncError) as failure:
            next(folder.source(url).read(checkpoint, 10))
    assert failure.value.code == "source_changed"
