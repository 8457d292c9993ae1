-- Deletes up to `step` each of expired entries, members and receipts. It passes over rows that are locked, so it takes
-- part in no deadlock.
--
-- If there may be more, it says where the next step should start, which spares that one the index entries of the
-- rows that are gone.
CREATE FUNCTION headgate.purge_v1(
    custom_now bigint, step integer, INOUT entries_from bigint, INOUT receipts_from bigint, OUT has_more boolean
)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off SET lock_timeout = '10ms'
AS $$
DECLARE
    now bigint := headgate.now_v1(custom_now);
    due tid[];
    reached bigint;
    deleted bigint;
BEGIN
    -- A deletion that a crash undoes is made again.
    PERFORM headgate.commit_lazily_v1();

    WITH gone AS (
        DELETE FROM headgate.receipts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM headgate.receipts WHERE expires BETWEEN receipts_from AND now
            ORDER BY expires LIMIT step FOR UPDATE SKIP LOCKED
        )) RETURNING expires
    )
    SELECT count(*) = step, coalesce(max(expires), receipts_from) INTO has_more, receipts_from FROM gone;

    SELECT array_agg(ctid), max(review_at) INTO due, reached FROM (
        SELECT ctid, review_at FROM headgate.entries WHERE review_at BETWEEN entries_from AND now
        ORDER BY review_at LIMIT step FOR UPDATE SKIP LOCKED
    ) AS oldest;
    IF due IS NULL THEN
        RETURN;
    END IF;
    has_more := has_more OR cardinality(due) = step;

    -- A set's level counts the members that had not expired when it was written.
    WITH gone AS (
        DELETE FROM headgate.members WHERE ctid = ANY (ARRAY(
            SELECT m.ctid FROM headgate.entries AS e, LATERAL (
                SELECT ctid FROM headgate.members
                WHERE set_key = e.key AND expires <= e.remainder + greatest(now - e.at, 0) AND weight > 0
                ORDER BY expires FOR UPDATE SKIP LOCKED
            ) AS m
            WHERE e.ctid = ANY (due) LIMIT step
        )) RETURNING set_key, weight, expires
    ), lightened AS (
        UPDATE headgate.entries AS e
        SET level = e.level - (
            SELECT coalesce(sum(weight), 0) FROM unnest(weights, expiries) AS m (weight, expires)
            WHERE m.expires > e.remainder
        )
        FROM (
            SELECT set_key, array_agg(weight) AS weights, array_agg(expires) AS expiries FROM gone GROUP BY set_key
        ) AS lost
        WHERE e.key = lost.set_key RETURNING e.ctid
    )
    SELECT (SELECT count(*) FROM gone), due || ARRAY(SELECT ctid FROM lightened) INTO deleted, due;

    DELETE FROM headgate.entries AS e WHERE ctid = ANY (due) AND expires <= now
        AND (SELECT true FROM headgate.members WHERE set_key = e.key AND weight > 0 ORDER BY expires LIMIT 1) IS NULL;

    IF deleted = step THEN
        has_more := true;
        RETURN;
    END IF;
    entries_from := reached;
    UPDATE headgate.entries AS e SET review_at = greatest(now + headgate.review_interval_v1(), coalesce((
        SELECT m.expires - e.remainder + e.at FROM headgate.members AS m
        WHERE set_key = e.key AND weight > 0 ORDER BY m.expires LIMIT 1
    ), e.expires))
    WHERE ctid = ANY (due);
END
$$;
