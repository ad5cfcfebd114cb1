"""Files that a hasty guess would load with rows missing or columns joined."""

import pytest

from rowcall.records.errors import SyncError

TITLED = {
    "a list with a note": "name,\nAda,\nBob,vip\nCy,\nDi,\n",
    "a list with a last note": "name,\nAda,\nBob,\nCy,vip\n",
    "a list with a gap and a comma": "name\nAda\nBob\n\nDoe,John\n",
    "an unnamed last column": "name,city,\nAda,Rome,vip\nBob,Oslo,3\nCy,Bern,4\n",
    "a word above numbers": "name,age,\nAda,unknown,vip\nBob,3,x\nCy,4,y\n",
    "late unnamed columns": "name,city,,\nAda,Rome,,\nCy,Bern,vip,new\nDi,Oslo,3,4\nEd,Riga,5,6\n",
    "two tables": "name,city,age\nAda,Rome,3\n\nid,total,count,tax\n1,2,3,4\n2,3,4,5\n3,4,5,6\n",
    "two tables, the first narrow": "name,age\nAda,3\nBob,4\nCy,5\n\nid,total,count\n" + "1,2,3\n" * 9,
    "a title with a hole": "Customers,,March\nname,city,age\nAda,Rome,3\nBob,Oslo,4\n",
    "a title with a comma": "Sales, Q1\nname,city\nAda,Rome\nBob,Oslo\n",
}


@pytest.mark.parametrize("form", TITLED)
def test_a_row_is_not_taken_for_a_title_or_header_on_a_guess(folder, form):
    with pytest.raises(SyncError, match="`skip_rows`"):
        folder.load(TITLED[form])


@pytest.mark.parametrize(
    "content", ["1,Ada,3\n2,Bob,4\n", "Ada,Rome,34\nBob,Oslo,35\n", "Ada,2026-01-02,3.5\nBob,2026-01-03,4\n", "7\n8\n"]
)
def test_a_file_with_no_header_does_not_lose_its_first_row_in_silence(folder, content):
    with pytest.raises(SyncError, match=r"line 1 .*header.*`skip_rows` to 0"):
        folder.load(content)
    assert len(folder.load(content, skip_rows=0).rows) == 1


@pytest.mark.parametrize("header", ["product,2026-01,2026-02", "2024,2025,2026", "size,9,10", "id,total,7", ",0,1"])
def test_numbers_and_dates_may_head_the_columns_of_a_report(folder, header):
    assert len(folder.load(f"{header}\n1,2,3\n4,5,6\n").rows) == 2


@pytest.mark.parametrize(
    "top", ["Sales,March,,\n", "Account,Giro\nFrom,2026-01-01\nTo,2026-01-31\n\n", "Sales,,,\nMarch,,,\n"]
)
def test_titles_of_several_cells_or_rows_are_passed_over(folder, top):
    assert folder.load(f"{top}id,name,city,total\n1,Ada,Rome,3\n2,Bob,Oslo,4\n").column("id") == ["1", "2"]


@pytest.mark.parametrize(
    "content",
    [
        '"id,name"\n"1,Ada"\n"2,Bob"\n',
        '"id;name"\n"1;Ada"\n',
        '"id,name";;\n"1,Ada";;\n',
        "id name  age\n1  Ada   3\n2  Bob   4\n",
    ],
)
def test_columns_are_not_loaded_joined_into_one(folder, content):
    with pytest.raises(SyncError, match="`delimiter`"):
        folder.load(content)


@pytest.mark.parametrize("content", ["full name\nAda King\n", "created at\n2026-01-02 10:30\n", 'name\n"King, Ada"\n'])
def test_one_column_may_hold_spaces_and_quoted_commas(folder, content):
    assert len(folder.load(content).rows) == 1


def test_a_title_is_found_above_a_table_whose_later_columns_are_empty(folder):
    assert folder.load("Sales,\nid,note\n1,\n2,\n").column("id") == ["1", "2"]
