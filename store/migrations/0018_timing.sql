ALTER TABLE sync_runs
    ADD timesheet json NOT NULL DEFAULT '{}',
    ADD effort_of_tables json NOT NULL DEFAULT '{}',  -- For a whole, the sum of that in its tables' timesheets.
    ADD stopped_for interval NOT NULL DEFAULT '0';  -- From each of its ends to the resume that followed.

-- Nothing tells how these spent their time, and once resumed it must not count as time in the queue.
UPDATE sync_runs
   SET timesheet = json_build_object('elapsed', json_build_object('untimed', date_part('epoch', ended_at - created_at)))
 WHERE status IN ('failed', 'cancelled');
