-- Locks the rows of `keys` in the order given, which is the same for everyone. A key that has no row gets an expired
-- one, which purging will not look at within its `lifetime`.
CREATE FUNCTION headgate.lock_v1(keys uuid[], lifetimes bigint[], now bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO headgate.entries (key, review_at)
    SELECT unnest(keys), now + unnest(lifetimes) + headgate.review_interval_v1()
    ON CONFLICT (key) DO UPDATE SET level = 0 WHERE false;
END
$$;

-- Locks those of `keys` that come free within `patience` milliseconds in all, and gives the positions of the others.
CREATE FUNCTION headgate.lock_each_v1(keys uuid[], lifetimes bigint[], now bigint, patience integer) RETURNS integer[]
LANGUAGE plpgsql AS $$
DECLARE
    busy integer[] := ARRAY[]::integer[];
BEGIN
    -- A lock on the whole table fails here, once, rather than for each key.
    LOCK TABLE headgate.entries IN ROW EXCLUSIVE MODE;
    FOR slot IN 1..cardinality(keys) LOOP
        -- Each key that stays locked uses up half of what is left, so that those after it still get to wait.
        PERFORM set_config('lock_timeout', greatest(patience / 2, 1)::text, true);
        BEGIN
            IF patience = 0 THEN
                PERFORM FROM headgate.entries WHERE key = keys[slot] FOR NO KEY UPDATE NOWAIT;
            END IF;
            PERFORM headgate.lock_v1(keys[slot:slot], lifetimes[slot:slot], now);
        EXCEPTION WHEN lock_not_available THEN
            busy := busy || slot;
            patience := patience / 2;
        END;
    END LOOP;
    RETURN busy;
END
$$;

-- A transaction that has only taken locks loses nothing in a crash, so its commit need not wait for the disk.
CREATE FUNCTION headgate.commit_lazily_v1() RETURNS text
LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'off', true)
$$;
