"""A view on a column that must widen is remade as it was, or else it is named and nothing changes."""

import uuid

import pytest

from rowcall.records.errors import PermanentError

from .loader import valued

DESCRIBED = """
    SELECT relname, relowner::regrole::text, reloptions, obj_description(c.oid, 'pg_class'), pg_get_viewdef(c.oid),
           ARRAY(SELECT item::text FROM unnest(coalesce(relacl, acldefault('r', relowner))) item ORDER BY 1),
           ARRAY(SELECT concat_ws(' ', attname, attacl, col_description(c.oid, attnum), atthasdef)
                   FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum) AS columns,
           ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid) AS triggers,
           ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = c.oid ORDER BY 1) AS rules
      FROM pg_class c WHERE relkind = 'v' AND relnamespace = '{}'::regnamespace ORDER BY 1
"""


@pytest.fixture
def roles(warehouse):
    names = [f"role_{uuid.uuid4().hex}" for _ in range(2)]
    for name in names:
        warehouse.query(f"CREATE ROLE {name}")
    yield names
    warehouse.query(f"DROP OWNED BY {', '.join(names)} CASCADE; DROP ROLE {', '.join(names)}")


def test_views_keep_their_owner_grants_options_comments_and_dependents(direct, roles):
    target, (owner, reader) = direct(), roles
    target.run(valued(1))
    target.sql(
        f"""
        CREATE VIEW "a%s'" (id, "the v") WITH (security_barrier) AS SELECT * FROM t WHERE id > 0 WITH CHECK OPTION;
        CREATE VIEW b AS SELECT id FROM "a%s'"; CREATE VIEW c AS SELECT * FROM b JOIN "a%s'" USING (id);
        GRANT SELECT ON t TO {owner}; ALTER VIEW "a%s'" OWNER TO {owner}; REVOKE DELETE ON "a%s'" FROM {owner};
        GRANT SELECT ON "a%s'" TO {reader} WITH GRANT OPTION; GRANT UPDATE (id) ON b TO PUBLIC;
        COMMENT ON VIEW b IS 'it''s'; COMMENT ON COLUMN c."the v" IS 'docs'; ALTER VIEW b ALTER id SET DEFAULT 7;
        CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER quiet INSTEAD OF INSERT ON c FOR EACH ROW EXECUTE FUNCTION nothing();
        CREATE RULE keep AS ON DELETE TO b DO INSTEAD NOTHING;
        ALTER DEFAULT PRIVILEGES IN SCHEMA {target.schema} GRANT ALL ON TABLES TO {reader}
        """
    )
    before = target.database.query(DESCRIBED.format(target.schema))

    assert target.run([{"id": 2, "v": "007"}]) == []

    assert len(before) == 3 and target.database.query(DESCRIBED.format(target.schema)) == before
    assert target.column('"the v"', "c") == ["1", "007"]


@pytest.mark.parametrize(
    "obstacle",
    [
        "CREATE VIEW report AS SELECT v + 1 AS next FROM t",
        "CREATE MATERIALIZED VIEW report AS SELECT v FROM t",
        "CREATE VIEW plain AS SELECT v FROM t; CREATE MATERIALIZED VIEW report AS SELECT v FROM plain",
    ],
)
def test_a_view_that_cannot_be_remade_is_named_and_nothing_is_lost(direct, obstacle):
    target = direct()
    target.run(valued(1))
    target.sql(obstacle)

    with pytest.raises(PermanentError, match=r"must change 'v'.*view \S*report"):
        target.run([{"id": 2, "v": "x"}])

    assert target.rows() == valued(1)
    assert len(target.database.query(f"SELECT * FROM {target.schema}.report")) == 1
