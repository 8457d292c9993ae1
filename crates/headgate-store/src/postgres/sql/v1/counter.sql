-- One step on a counter, as `Meter::decide` and `Meter::settle` define it. The products outgrow a bigint.
--
-- A bucket gains `gain` tokens every `period`. A window has no gain, and lasts `period`; a calendar window has the
-- bounds of the present one too, and `period` is the length of the next. A check charges `cost` as often as it fits, up
-- to `times`.
CREATE FUNCTION headgate.step_counter_v1(
    stored headgate.state_v1, now bigint, operation text,
    capacity bigint, period bigint, gain bigint, calendar_start bigint, calendar_end bigint,
    cost bigint, times integer, refund bigint, charged_at bigint
) RETURNS headgate.state_v1
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    level bigint;
    remainder bigint;
    at bigint;
    expires bigint;
    parts numeric;
    room bigint;
BEGIN
    IF gain > 0 THEN
        IF now < stored.expires THEN
            -- A remainder as large as a token was counted under another rate.
            parts := greatest(now - stored.at, 0)::numeric * gain
                + CASE WHEN stored.remainder < period THEN stored.remainder ELSE 0 END;
            room := least(stored.level + div(parts, period), capacity);
        ELSE
            room := capacity;
        END IF;
        level := CASE
            WHEN operation = 'settle' THEN least(greatest(room - cost, -1000000000000000) + refund, capacity)
            WHEN cost > 0 AND cost <= room THEN room - least(times, room / cost) * cost
            ELSE room
        END;
        remainder := CASE WHEN greatest(room, level) < capacity THEN parts % period ELSE 0 END;
        at := now;
        expires := least(now + div((capacity - level)::numeric * period + (gain - 1 - remainder), gain), 9007199254740991);
    ELSE
        IF stored.at <= now AND now < stored.expires THEN
            at := stored.at;
            expires := stored.expires;
        ELSE
            at := now - now % 1000;
            expires := CASE
                WHEN calendar_end = 0 THEN at + period
                WHEN now < calendar_start THEN now + 1 + (calendar_start - now - 1) % period
                WHEN now < calendar_end THEN calendar_end
                ELSE now + period - (now - calendar_end) % period
            END;
        END IF;
        IF now < stored.expires THEN
            -- If the clock stepped back, the count stands for no longer than a new window would last.
            expires := least(expires, stored.expires);
            room := capacity - stored.level;
        ELSIF operation = 'settle' AND cost = 0 THEN
            RETURN (0::bigint, 0::bigint, 0::bigint, 0::bigint, stored.is_changed OR stored.expires > 0, true)
                ::headgate.state_v1;
        ELSE
            room := capacity;
        END IF;
        level := CASE
            WHEN operation = 'settle' THEN greatest(
                least(capacity - room + cost, 2000000000000000)
                    - CASE WHEN now < stored.expires AND at <= charged_at THEN refund ELSE 0 END,
                0
            )
            WHEN cost > 0 AND cost <= room THEN capacity - room + least(times, room / cost) * cost
            ELSE capacity - room
        END;
        remainder := 0;
    END IF;

    IF operation = 'settle' OR (times > 0 AND cost > 0 AND cost <= room)
        OR (now < stored.expires AND (expires <> stored.expires OR now < stored.at))
    THEN
        RETURN (level, remainder, at, expires, true, cost <= room)::headgate.state_v1;
    END IF;
    stored.fits := cost <= room;
    RETURN stored;
END
$$;
