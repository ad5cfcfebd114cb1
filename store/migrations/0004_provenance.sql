-- What each memory was made under: its two ends, its definition and the stamp that it left. `facts` is JSON.
CREATE TABLE sync_provenance (
    state        bigint PRIMARY KEY,
    sync         text NOT NULL,
    parameters   text NOT NULL,
    used_in      bigint NOT NULL,  -- The latest generation that was planned under it.
    is_overtaken boolean NOT NULL DEFAULT false,  -- The sync has since run without remembering anything.
    facts        text NOT NULL
);
CREATE INDEX provenance_of_a_sync ON sync_provenance (sync, parameters);

-- What a person has said about a memory that is in doubt. It holds until a run has published.
CREATE TABLE sync_answers (
    sync       text NOT NULL,
    parameters text NOT NULL,
    answer     text NOT NULL CHECK (answer IN ('adopt', 'reset')),
    PRIMARY KEY (sync, parameters)
);

ALTER TABLE sync_runs
    ADD recall text,  -- What its plan made of the sync's memory, as JSON.
    ADD is_resumed boolean NOT NULL DEFAULT false;  -- And has yet to check that its ends are those of its plan.
UPDATE sync_runs SET is_resumed = true WHERE status IN ('queued', 'running');

-- The key has since been delivered under other credentials, so that its delete is not one that waits.
ALTER TABLE sync_keys ADD is_superseded boolean NOT NULL DEFAULT false;

-- A row is known both as it was read and as it was sent, so a mark need not know its `columns`.
ALTER TABLE sync_seen_rows ADD is_as_read boolean NOT NULL DEFAULT false;
ALTER TABLE sync_marks DROP shape;
