-- What `apply_v1` does and answers for a batch in which each request checks one counter of its own, already locked.
-- That is the usual batch, and one query does it in half the time of a loop.
CREATE FUNCTION headgate.check_counters_v1(
    keys uuid[], slots integer[], now bigint,
    capacities bigint[], periods bigint[], gains bigint[], calendar_starts bigint[], calendar_ends bigint[],
    costs bigint[], times integer[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    answers bigint[];
    has_written boolean;
BEGIN
    WITH stepped AS (
        SELECT e.ctid AS place, ARRAY[now, 1, 0, e.level, e.remainder, e.at, e.expires] AS answer,
            headgate.step_counter_v1(
                (e.level, e.remainder, e.at, e.expires, 0, false, false), now, 'check', capacities[step],
                periods[step], gains[step], calendar_starts[step], calendar_ends[step], costs[step], times[step], 0, 0
            ) AS state
        FROM generate_series(1, cardinality(slots)) AS step, LATERAL (
            SELECT ctid, level, remainder, at, expires FROM headgate.entries WHERE key = keys[slots[step]] OFFSET 0
        ) AS e
    ), written AS (
        UPDATE headgate.entries
        SET level = (state).level, remainder = (state).remainder, at = (state).at, expires = (state).expires
        FROM stepped WHERE entries.ctid = place AND (state).is_changed
    )
    SELECT ARRAY(SELECT unnest(answer) FROM stepped), EXISTS (SELECT FROM stepped WHERE (state).is_changed)
    INTO answers, has_written;
    IF NOT has_written THEN
        PERFORM headgate.commit_lazily_v1();
    END IF;
    RETURN answers;
END
$$;
