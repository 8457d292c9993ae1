-- A token bucket with the key $1, the burst $2 and $3 tokens a second. It gives a row if it admits.
INSERT INTO buckets AS b VALUES ($1, $2::double precision - 1, now())
ON CONFLICT (key) DO UPDATE
SET tokens = least($2, b.tokens + date_part('epoch', excluded.at - b.at) * $3) - 1, at = excluded.at
WHERE least($2, b.tokens + date_part('epoch', excluded.at - b.at) * $3) >= 1
RETURNING tokens
