-- The time, unless the limiter has a clock of its own. A double holds today's time to a quarter of a microsecond.
CREATE FUNCTION headgate.now_v1(custom_now bigint) RETURNS bigint
LANGUAGE sql AS $$
    SELECT coalesce(custom_now, (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
$$;

-- Purging looks at a row at most this often, so that a key in steady use is not deleted and inserted at every check.
CREATE FUNCTION headgate.review_interval_v1() RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT 10000000::bigint
$$;
