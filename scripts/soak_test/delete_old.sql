-- Far longer than any outage of the soak: a row deleted before its first poll is outside the promise.
DELETE FROM t WHERE id IN (SELECT id FROM t WHERE ts < now() - interval '45 s' FOR UPDATE SKIP LOCKED);
