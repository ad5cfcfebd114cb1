"""`changes_only` sends a row only when it differs from what was last delivered."""

from rowcall.connectors.testing import Reply, numbered_rows
from support.shop import counts, define


def follow(project, shop, destination, **keys):
    define(project, shop.source(), destination, **{"mode": "upsert", "changes_only": True} | keys)


def test_three_changed_rows_of_fifty_are_all_that_is_sent(project, shop, contacts):
    follow(project, shop, contacts)
    shop.rows = numbered_rows(50)
    project.run()
    contacts.sent.clear()
    for id in (3, 20, 50):
        shop.put(id, name="changed")
    shop.rows[0] = dict(reversed(shop.rows[0].items()))

    assert counts(project.run()) == {"read": 50, "delivered": 3, "unchanged": 47}
    assert sorted(row["id"] for row in contacts.sent) == [3, 20, 50]


def test_a_value_that_goes_back_is_sent_each_time(project, shop, either_destination):
    follow(project, shop, either_destination)
    for name in "ABA":
        shop.put(1, name=name)
        assert project.run()["counts"]["delivered"] == 1
        assert either_destination.rows() == shop.rows


def test_versions_within_one_read_end_as_the_last(project, shop, either_destination):
    follow(project, shop, either_destination)
    shop.put(1, name="A")
    project.run()
    shop.page_size, shop.rows = 1, [{"id": 1, "name": name} for name in "BCA"]
    project.run()
    assert either_destination.rows() == [{"id": 1, "name": "A"}]


def test_a_row_that_failed_is_sent_again(project, shop, either_destination):
    follow(project, shop, either_destination)
    shop.rows = numbered_rows(3)
    either_destination.refuse(2)
    project.run()
    assert counts(project.run()) == {"read": 3, "unchanged": 2, "failed": 1}
    either_destination.refuse()
    assert counts(project.run()) == {"read": 3, "unchanged": 2, "delivered": 1}


def test_a_version_that_arrived_unacknowledged_is_overwritten(project, shop, contacts):
    follow(project, shop, contacts)
    shop.put(1, name="A")
    project.run()

    def take_it_and_fail(request):
        contacts.held[1] = request.json
        return Reply(status=503)

    shop.put(1, name="B")
    contacts.intercept = take_it_and_fail
    project.run_to_failure()
    shop.put(1, name="A")
    contacts.intercept = lambda request: None
    project.run()
    assert contacts.rows() == shop.rows


def test_a_run_without_it_leaves_nothing_stale(project, shop, contacts):
    for name, changes_only in (("A", True), ("B", False), ("A", True)):
        follow(project, shop, contacts, changes_only=changes_only)
        shop.put(1, name=name)
        project.run()
    assert contacts.rows() == shop.rows


def test_a_key_that_moves_between_parameter_values_and_back_is_sent(project, shop, contacts):
    source = shop.source(params={"tier": "{tier}"})
    define(project, source, contacts, mode="upsert", changes_only=True, parameters={"tier": "gold"})
    for tier in ("gold", "iron", "gold"):
        shop.put(1, tier=tier)
        project.run(parameters={"tier": tier})
        assert contacts.rows() == shop.rows


def test_an_emptied_table_is_filled_again(project, shop):
    project.define(shop.source(), mode="upsert", key=["id"], changes_only=True)
    shop.rows = numbered_rows(3)
    project.run()
    project.warehouse.query(f"TRUNCATE {project.table}")
    project.run()
    assert project.rows() == shop.rows


def test_destinations_that_a_parameter_tells_apart_are_remembered_apart(project, shop, contacts):
    destination = contacts.block() | {"path": "/{team}/{row.id}"}
    sync = {"source": shop.source(), "destination": destination, "parameters": {"team": "a"}}
    project.write({"syncs": {project.sync: sync | {"mode": "append", "key": ["id"], "changes_only": True}}})
    shop.rows = numbered_rows(2)
    assert [project.run(parameters={"team": team})["counts"]["delivered"] for team in "abab"] == [2, 2, 0, 0]


def test_a_run_under_another_key_leaves_nothing_stale(project, shop, contacts):
    for name, key in (("A", "id"), ("B", "code"), ("A", "id")):
        follow(project, shop, contacts, key=[key])
        shop.put(1, name=name, code="x")
        project.run()
    assert contacts.rows() == shop.rows


def test_a_table_is_compared_without_decoding_its_rows(project, either_destination):
    table, query = f"{project.table}_in", project.warehouse.query
    query(f"CREATE TABLE {table} (name text, id int PRIMARY KEY)")
    query(f"INSERT INTO {table} SELECT E'a\\tb', generate_series(1, 50)")
    source = {"type": "postgres", "url": project.warehouse.url, "table": table}
    define(project, source, either_destination, mode="mirror", changes_only=True)
    project.run()
    query(f"UPDATE {table} SET name = 'new' WHERE id < 4; DELETE FROM {table} WHERE id = 50")

    assert counts(project.run()) == {"read": 49, "delivered": 3, "unchanged": 46, "deleted": 1}
    assert either_destination.rows() == project.warehouse.rows(table)
    query(f"ALTER TABLE {table} RENAME name TO tier")
    assert project.run()["counts"]["delivered"] == 49
