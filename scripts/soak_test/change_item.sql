\set id random(1, 200)
\set other random(1, 800)
INSERT INTO items (id) VALUES (:id) ON CONFLICT (id) DO UPDATE SET version = DEFAULT, updated_at = DEFAULT;
DELETE FROM items WHERE id = :other;
NOTIFY items;
