-- The benchmark's second table: a uuid key, a timestamp cursor, and values that take work to write as JSON.
-- psql -v rows=1000000 -f visits.sql
CREATE TYPE device AS ENUM ('phone', 'tablet', 'desktop');
CREATE TABLE visits (
    id       uuid PRIMARY KEY,
    seen_at  timestamptz NOT NULL,
    number   int,
    device   device,
    tags     text[],
    details  jsonb,
    latitude float8,
    score    float4,
    note     text
);
INSERT INTO visits
SELECT md5(g::text)::uuid, '2024-01-01'::timestamptz + g * interval '1.234567 second', g,
       (enum_range(NULL::device))[1 + g % 3], ARRAY['tag' || g % 50, 'two words', 'lane ' || g % 7],
       jsonb_build_object('path', '/shop/' || g % 1000, 'steps', jsonb_build_array(g % 5, g % 11)),
       sin(g) * 90, g % 1000 / 7.0,
       CASE WHEN g % 10 > 0 THEN E'Said "später"\nsee C:\\visits\\' || g END
FROM generate_series(1, :rows) g;
CREATE INDEX ON visits (seen_at, id);
VACUUM ANALYZE visits;
