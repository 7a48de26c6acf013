-- Loaded after tests/workloads/mixed/schema.sql, which makes the append-only table t.

-- The writers delete old rows of t, so this keeps what was ever committed.
CREATE TABLE written (id bigint PRIMARY KEY);
CREATE FUNCTION note_written() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO written VALUES (NEW.id); RETURN NULL; END $$;
CREATE TRIGGER note_written AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note_written();

CREATE TABLE items (id int PRIMARY KEY, version bigserial, updated_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON items (updated_at, id);

-- A captured job has to send one event for each of these.
CREATE TABLE item_steps ();
CREATE FUNCTION note_step() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO item_steps DEFAULT VALUES; RETURN NULL; END $$;
CREATE TRIGGER note_step AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION note_step();

-- Without keys, so that a repeat would show.
CREATE TABLE by_sql (id bigint);
CREATE TABLE by_lua (id bigint);
