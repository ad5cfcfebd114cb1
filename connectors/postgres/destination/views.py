"""Remaking the views on a column whose type must change, which Postgres allows only once they are gone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psycopg import Connection, RawCursor, errors

from ..client import run

# The views that use some columns of a table, and those that use them in turn. Each comes after all that it uses.
_VIEWS = """
    WITH RECURSIVE edges AS (
        SELECT ev_class AS view, refobjid AS used, refobjsubid AS number
          FROM pg_depend JOIN pg_rewrite r ON r.oid = objid JOIN pg_class c ON c.oid = ev_class
         WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
           AND relkind = 'v' AND ev_class <> refobjid
    ), found (view, depth) AS (
        SELECT view, 0 FROM edges WHERE used = $1::oid AND number = ANY($2::int[])
        UNION SELECT e.view, depth + 1 FROM edges e JOIN found f ON used = f.view WHERE depth < 100
    )
    SELECT view::regclass::text, pg_has_role((SELECT relowner FROM pg_class WHERE oid = view), 'USAGE')
      FROM found GROUP BY view ORDER BY max(depth), view
"""
_ROLE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_OPTION = "CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END"
_THE_VIEW = """
    WITH v AS (SELECT oid, format('%s.%I', relnamespace::regnamespace, relname) AS name, reloptions, relowner,
                      coalesce(relacl, acldefault('r', relowner)) AS acl
                 FROM pg_class WHERE oid = $1::text::regclass)
"""
_MAKING = f"""{_THE_VIEW}
    SELECT format('CREATE VIEW %s %s AS %s ALTER VIEW %1$s OWNER TO %4$s', name,
                  'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid), relowner::regrole) FROM v
"""
_REVOKING = f"{_THE_VIEW} SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', name, {_ROLE}) FROM v, aclexplode(acl)"
_FURNISHING = f"""{_THE_VIEW}, columns AS (SELECT a.*, name FROM v JOIN pg_attribute a ON attrelid = v.oid)
    SELECT format('GRANT %s ON %s TO %s%s', privilege_type, name, {_ROLE}, {_OPTION}) FROM v, aclexplode(acl)
    UNION ALL SELECT format('GRANT %s (%I) ON %s TO %s%s', privilege_type, attname, name, {_ROLE}, {_OPTION})
      FROM columns, aclexplode(attacl)
    UNION ALL SELECT format('COMMENT ON VIEW %s IS %L', name, obj_description(oid, 'pg_class')) FROM v
    UNION ALL SELECT format('COMMENT ON COLUMN %s.%I IS %L', name, attname, text)
      FROM columns, col_description(attrelid, attnum) text WHERE text IS NOT NULL
    UNION ALL SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
      FROM columns JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    UNION ALL SELECT pg_get_triggerdef(t.oid) FROM v JOIN pg_trigger t ON tgrelid = v.oid
    UNION ALL SELECT pg_get_ruledef(r.oid) FROM v JOIN pg_rewrite r ON ev_class = v.oid AND rulename <> '_RETURN'
"""


class ViewInTheWay(Exception):
    """A view cannot be remade. The text names it, and says why."""


@contextmanager
def views_remade(conn: Connection, table: int, columns: Sequence[int]) -> Iterator[None]:
    """Drops the views that use these columns, and afterwards makes them as they were. Call this in a transaction.

    A materialized view is left in the way, since its rows could not be made again as they were.
    """
    saved = []
    for name, is_ours in RawCursor(conn).execute(_VIEWS, [table, list(columns)]).fetchall() if columns else ():
        if not is_ours:
            raise ViewInTheWay(f"the view {name} uses it, and the destination's user does not own that view")
        saved.append((name, _script(conn, _MAKING, name), _script(conn, _FURNISHING, name)))
    if saved:
        run(conn, f"DROP VIEW {', '.join(name for name, _, _ in saved)}")
    yield
    for name, making, furnishing in saved:
        try:
            run(conn, making)
            run(conn, _script(conn, _REVOKING, name))  # Default privileges may have given it some that it lacked.
            run(conn, furnishing)
        except (errors.ProgrammingError, errors.DataError, errors.NotSupportedError) as error:
            raise ViewInTheWay(f"the view {name} cannot be made again ({error.diag.message_primary})") from None


def _script(conn: Connection, query: str, view: str) -> str:
    return ";\n".join(statement for (statement,) in RawCursor(conn).execute(query.encode(), [view]))
