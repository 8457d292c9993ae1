-- Gives the time, or fails as a batch would for want of a permission or of a server that takes writes.
CREATE FUNCTION headgate.probe_v1() RETURNS bigint
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
BEGIN
    -- Nobody else has this key, and purging deletes it.
    PERFORM headgate.lock_v1(ARRAY[gen_random_uuid()], '{0}', headgate.now_v1(NULL));
    DELETE FROM headgate.entries WHERE false;
    INSERT INTO headgate.members SELECT * FROM headgate.members WHERE false FOR UPDATE;
    DELETE FROM headgate.members WHERE false;
    INSERT INTO headgate.receipts SELECT * FROM headgate.receipts WHERE false FOR UPDATE;
    DELETE FROM headgate.receipts WHERE false;
    RETURN headgate.now_v1(NULL);
EXCEPTION WHEN lock_not_available THEN
    -- A locked table is contention, which is no outage.
    RETURN headgate.now_v1(NULL);
END
$$;
