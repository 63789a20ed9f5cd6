-- The worker takes each surface's work separately. These indexes let it find the surfaces that have
-- work, and the next batch of one surface, without reading the rest of a queue.

CREATE INDEX erasure_queue ON sightline.erasure (surface, retry_at, due_at)
    WHERE completed_at IS NULL AND key IS NOT NULL;
CREATE INDEX erasure_open_rule ON sightline.erasure (due_at) WHERE completed_at IS NULL AND key IS NULL;

CREATE INDEX erasure_task_match_queue ON sightline.erasure_task (surface, retry_at, requested_at)
    WHERE kind = 'match';
CREATE INDEX erasure_task_propagate_queue ON sightline.erasure_task (retry_at, requested_at)
    WHERE kind = 'propagate';

DROP INDEX sightline.job_slow;
CREATE INDEX job_slow ON sightline.job (index_id, kind, lane, id) WHERE slow;
