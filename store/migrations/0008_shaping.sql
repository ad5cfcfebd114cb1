-- The column that `flatten` or `names` has given each field. Both are JSON, since a name may hold any character.
CREATE TABLE sync_column_names (
    sync       text NOT NULL,
    style      text NOT NULL,
    field_hash bigint NOT NULL,
    field      text NOT NULL,
    name       text NOT NULL,
    used_in    bigint NOT NULL,  -- The last generation that met the field.
    PRIMARY KEY (sync, style, field_hash)
);
