CREATE TABLE sync_definitions (
    name       text PRIMARY KEY,
    -- Names the sync's staging tables, so that two stores can write to one destination.
    uid        uuid NOT NULL DEFAULT gen_random_uuid(),
    definition text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    succeeded_at timestamptz,  -- Kept here, so that it outlives the run.
    workspace  text NOT NULL DEFAULT 'default',
    -- What starts its runs unasked. Pruning clears both, and keeps the definition for its runs and owed rows.
    ingests    boolean NOT NULL DEFAULT false,
    schedule   text,
    timezone   text NOT NULL DEFAULT 'UTC',
    next_tick_at timestamptz,
    pruned_at  timestamptz,
    CONSTRAINT schedules_have_a_next_tick CHECK ((schedule IS NULL) = (next_tick_at IS NULL))
);

CREATE SEQUENCE sync_generations;

CREATE TABLE sync_runs (
    id                bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_run_id        text NOT NULL UNIQUE,
    sync              text NOT NULL REFERENCES sync_definitions,
    definition        text NOT NULL,
    parameters        text NOT NULL,
    -- The parameters that the destination uses, as JSON: rows owed under one value must not go to another.
    scope             text NOT NULL,
    -- A retry reads the sync's owed rows: those that failed in the run `retry_of`, or all of them.
    is_retry          boolean NOT NULL,
    retry_of          bigint,
    concurrency       integer NOT NULL,
    allow_mass_delete boolean NOT NULL,
    status            text NOT NULL DEFAULT 'queued'
        CHECK (status IN ('queued', 'running', 'completed', 'completed_with_failures', 'failed', 'cancelled')),
    phase             text NOT NULL DEFAULT 'reading' CHECK (phase IN ('reading', 'publishing', 'published')),
    cancel_requested  boolean NOT NULL DEFAULT false,
    -- Rises each time a read begins, so a stale worker can never touch a newer staging area.
    generation        bigint NOT NULL DEFAULT nextval('sync_generations'),
    -- Name what the sync remembers under this run's parameters and addresses: its marks, and its delivered keys.
    state             bigint NOT NULL DEFAULT 0,
    ledger            bigint NOT NULL DEFAULT 0,
    target            bigint NOT NULL DEFAULT 0,  -- Names where its rows go, which several ledgers may share.
    may_have_skipped  boolean NOT NULL DEFAULT false,
    resends_owed      boolean NOT NULL DEFAULT false,  -- An incremental run does, once its source is read.
    restarts          integer NOT NULL DEFAULT 0,
    expected_rows     bigint,
    read              bigint NOT NULL DEFAULT 0,
    staged            bigint NOT NULL DEFAULT 0,
    delivered         bigint NOT NULL DEFAULT 0,
    unchanged         bigint NOT NULL DEFAULT 0,
    filtered          bigint NOT NULL DEFAULT 0,
    failed            bigint NOT NULL DEFAULT 0,
    dead_lettered     bigint NOT NULL DEFAULT 0,
    dropped           bigint NOT NULL DEFAULT 0,
    deleted           bigint NOT NULL DEFAULT 0,
    poison            json NOT NULL DEFAULT '{}',
    -- Poison leaves the inbox once it is counted, so a read that begins again would not meet it.
    reads_inbox       boolean NOT NULL DEFAULT false,
    times_ended       integer NOT NULL DEFAULT 0,
    -- Rows by outcome that the metrics already hold, from the run's earlier ends.
    metered           json NOT NULL DEFAULT '{}',
    proof             json,
    error_code        text,
    error_message     text,
    created_at        timestamptz NOT NULL DEFAULT now(),
    ended_at          timestamptz,
    CONSTRAINT ended_runs_have_a_time CHECK ((status IN ('queued', 'running')) = (ended_at IS NULL)),
    CONSTRAINT failed_runs_say_why CHECK ((status IN ('failed', 'cancelled')) = (error_code IS NOT NULL)),
    CONSTRAINT every_row_is_accounted_for CHECK (
        status NOT IN ('completed', 'completed_with_failures')
        OR (proof IS NOT NULL AND read = delivered + unchanged + filtered + failed + dead_lettered + dropped)
    ),
    CONSTRAINT completed_runs_lost_nothing CHECK (status <> 'completed' OR failed + dead_lettered + dropped = 0)
);
CREATE UNIQUE INDEX one_live_run_per_sync ON sync_runs (sync) WHERE status IN ('queued', 'running');
CREATE INDEX runs_by_age ON sync_runs (ended_at);
CREATE INDEX runs_of_a_sync ON sync_runs (sync, id);

-- Planning and finishing are leased like reading, so all three recover in the same way.
CREATE TABLE sync_slices (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id        bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    kind          text NOT NULL CHECK (kind IN ('plan', 'read', 'finish')),
    number        integer NOT NULL DEFAULT 0,
    state         text NOT NULL DEFAULT 'ready' CHECK (state IN ('waiting', 'ready', 'leased', 'paused', 'done')),
    checkpoint    bytea NOT NULL DEFAULT '',
    batches       bigint NOT NULL DEFAULT 0,
    rows_read     bigint NOT NULL DEFAULT 0,
    token         bigint NOT NULL DEFAULT 0,
    -- When a ready slice may start, or when a leased one's lease runs out.
    not_before    timestamptz NOT NULL DEFAULT now(),
    announced_at  timestamptz,
    share         integer NOT NULL DEFAULT 0,
    silent_claims integer NOT NULL DEFAULT 0,
    failures      integer NOT NULL DEFAULT 0,
    waiting_for   text,
    UNIQUE (run_id, kind, number)
);
CREATE INDEX open_slices ON sync_slices (id) WHERE state IN ('ready', 'leased');
CREATE INDEX open_slices_of_a_run ON sync_slices (run_id) WHERE state IN ('ready', 'leased');
CREATE INDEX waiting_slices ON sync_slices (run_id, number) WHERE state = 'waiting';

-- What each batch held: fingerprints of its pages and cursors, and its rows' identities by what became of them.
CREATE TABLE sync_marks (
    run_id     bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    position   bigint NOT NULL,
    marks      bigint[] NOT NULL,
    identities bigint[] NOT NULL,
    fate       text NOT NULL DEFAULT 'sent' CHECK (fate IN ('read', 'sent', 'unchanged', 'filtered', 'deleted')),
    -- For `sync_keys`, once the rows have arrived.
    contents   bigint[],
    records    text[],
    span       int8range  -- Of a paged read's identities, where none of them repeats.
);
ALTER TABLE sync_marks ALTER identities SET STORAGE EXTERNAL;  -- Compressing them costs more than it saves.
CREATE INDEX marks_of_a_run ON sync_marks (run_id, fate, position);

-- `record` and `source_row` are JSON kept as text: jsonb refuses the very strings that make rows fail.
CREATE TABLE sync_failed_records (
    -- Records are added under their run's lock, so within a run this rises in the order of commits.
    id             bigint GENERATED ALWAYS AS IDENTITY,
    run_id         bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    position       bigint NOT NULL,
    identity       bigint NOT NULL,
    record         text NOT NULL,
    code           jsonb NOT NULL,
    reason         text NOT NULL,
    error_response text NOT NULL DEFAULT '',
    suppressed_by  text,
    source_row     text,  -- Held only until the row becomes owed.
    at_publishing  boolean NOT NULL,
    created_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (run_id, position)
);
CREATE INDEX failures_as_added ON sync_failed_records (run_id, id);
CREATE INDEX failures_of_a_record ON sync_failed_records (run_id, identity, position);
CREATE INDEX error_text_by_age ON sync_failed_records (created_at) WHERE error_response <> '';

CREATE TABLE sync_owed_rows (
    sync       text NOT NULL,
    scope      text NOT NULL,
    identity   bigint NOT NULL,
    key        text NOT NULL,  -- The fields that `identity` was made from, as JSON.
    copies     integer NOT NULL,  -- Above 1 only for identical rows with no key.
    -- Its last failed record. No foreign key, since an owed row outlives its run.
    run_id     bigint NOT NULL,
    generation bigint NOT NULL,
    position   bigint NOT NULL,
    record     text NOT NULL,
    code       jsonb NOT NULL,
    reason     text NOT NULL,
    source_row text,
    due_in     bigint,  -- The generation of the incremental run that is to send it again.
    PRIMARY KEY (sync, scope, identity)
);

-- The keys that a `mirror` or `changes_only` sync has delivered. `owner` is a hash of its name.
CREATE TABLE sync_keys (
    owner     bigint NOT NULL,
    identity  bigint NOT NULL,
    ledger    bigint NOT NULL,
    target    bigint NOT NULL,
    first_run bigint NOT NULL,
    content   bigint,  -- A hash of what the destination holds. Null where that is in doubt.
    missed_in bigint,
    misses    smallint NOT NULL DEFAULT 0,  -- Whole reads running that lacked it.
    record    text NOT NULL,
    PRIMARY KEY (owner, identity, ledger)
);

-- Incremental marks. Times are epoch seconds. A `part` is a `for_each` value, or 0.
CREATE TABLE sync_cursors (
    state      bigint NOT NULL,
    part       bigint NOT NULL,
    sync       text NOT NULL,
    parameters text NOT NULL,
    target     bigint,
    label      text NOT NULL DEFAULT '',
    is_time    boolean NOT NULL DEFAULT true,
    mark       numeric,
    floor      numeric,  -- `sync_seen_rows` is whole from here up.
    generation bigint,  -- Of the run that set the mark. Null for one that was set by hand.
    shape      bigint,  -- A hash of that run's `columns`.
    moved_at   timestamptz,
    -- These hold for the generation `reading_in`, until it succeeds.
    reading_in bigint,
    ceiling    numeric,
    is_bounded boolean NOT NULL DEFAULT false,
    next_mark  numeric,
    PRIMARY KEY (state, part)
);
CREATE INDEX cursors_of_a_sync ON sync_cursors (sync);

-- The rows at or near a mark, and those with no cursor, which the next run reads again and must not send again.
CREATE TABLE sync_seen_rows (
    state       bigint NOT NULL,
    part        bigint NOT NULL,
    fingerprint bigint NOT NULL,
    generation  bigint NOT NULL,
    identity    bigint NOT NULL,
    copies      integer NOT NULL,
    cursor      numeric,
    PRIMARY KEY (state, part, fingerprint, generation)
);
CREATE INDEX seen_versions ON sync_seen_rows (state, identity) WHERE identity <> 0;

-- What sources such as files and Singer taps keep for their next run. Generation 0 is what has been made final.
CREATE TABLE sync_bookmarks (
    state      bigint NOT NULL,
    part       bigint NOT NULL,
    generation bigint NOT NULL,
    digest     bigint NOT NULL,  -- Of the name, which may be too long to index.
    name       text NOT NULL,
    value      text,
    PRIMARY KEY (state, part, generation, digest)
);

-- Fields that a sync's expressions name and that some row has had, so they are not misspelt.
CREATE TABLE sync_known_fields (
    sync text NOT NULL,
    path text[] NOT NULL,
    PRIMARY KEY (sync, path)
);

-- `consumed_in`, here and in the inbox, is the generation that has staged it. It goes once that is published.
CREATE TABLE sync_dead_letters (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sync        text NOT NULL,
    scope       text NOT NULL,
    -- Of its position and original bytes, so that reading the same input again parks it once.
    digest      bytea NOT NULL,
    reason      text NOT NULL
        CHECK (reason IN ('malformed', 'unknown_format', 'empty_envelope', 'duplicate_column', 'length_mismatch')),
    description text NOT NULL,
    position    text NOT NULL,
    destination text NOT NULL,
    body        bytea NOT NULL,
    correction  bytea,
    reading     bytea NOT NULL,
    parked_at   timestamptz NOT NULL DEFAULT now(),
    consumed_in bigint,
    UNIQUE (sync, scope, digest)
);
CREATE INDEX letters_of_a_sync ON sync_dead_letters (sync, id);

CREATE TABLE sync_run_letters (
    run_id    bigint NOT NULL REFERENCES sync_runs ON DELETE CASCADE,
    letter_id bigint NOT NULL REFERENCES sync_dead_letters ON DELETE CASCADE,
    -- Rises in the order of a run's commits. `letter_id` does not, where an earlier run parked the letter.
    place     bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (run_id, letter_id)
);
CREATE INDEX letters_as_met ON sync_run_letters (run_id, place);
CREATE INDEX runs_of_a_letter ON sync_run_letters (letter_id);

CREATE TABLE sync_inbox (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    sync        text NOT NULL,
    message_id  text,
    body        bytea NOT NULL,
    consumed_in bigint,
    PRIMARY KEY (sync, id)
);
CREATE UNIQUE INDEX one_copy_of_a_message ON sync_inbox (sync, md5(message_id), md5(body)) WHERE message_id IS NOT NULL;

-- The outbox. A row goes when its receiver has taken it, or has been given up on.
CREATE TABLE sync_notifications (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sync         text NOT NULL,
    job_run_id   text NOT NULL,
    definition   text NOT NULL,
    receipt      text NOT NULL,
    attempts     integer NOT NULL DEFAULT 0,  -- Begun. It also tells one holder from the next.
    has_failed   boolean NOT NULL DEFAULT false,
    -- When the next attempt may start, or when the one under way is taken for dead.
    not_before   timestamptz NOT NULL DEFAULT now(),
    busy_until   timestamptz NOT NULL DEFAULT 'epoch',  -- While it is in the broker, or with a worker.
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE sync_settings (
    job_run_id            text PRIMARY KEY,
    store_error_responses boolean NOT NULL,
    created_at            timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX decisions_by_age ON sync_settings (created_at);

CREATE TABLE sync_operator_choices (
    name  text PRIMARY KEY,
    value jsonb NOT NULL
);

CREATE TABLE sync_counters (
    name   text NOT NULL,
    labels jsonb NOT NULL,
    value  bigint NOT NULL,
    PRIMARY KEY (name, labels)
);

CREATE TABLE sync_workers (
    id          uuid PRIMARY KEY,
    processes   integer NOT NULL,
    alive_until timestamptz NOT NULL,
    backend     integer NOT NULL  -- The process id of its sweep's connection.
);

CREATE TABLE sync_throttles (
    name         text PRIMARY KEY,
    next_at      timestamptz NOT NULL DEFAULT '-infinity',
    paused_until timestamptz NOT NULL DEFAULT '-infinity',
    pause_reason text NOT NULL DEFAULT ''
);

-- Granted tokens. `name` is a hash of the credentials that they came from.
CREATE TABLE sync_vault (
    name          text PRIMARY KEY,
    sealed        bytea NOT NULL,
    irreplaceable boolean NOT NULL
);

CREATE TABLE sync_tokens (
    id         text PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    role       text NOT NULL CHECK (role IN ('read', 'run', 'ingest', 'admin')),
    name       text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
