#include "cursor/capture/script.hpp"

#include <fmt/args.h>
#include <fmt/format.h>

#include <algorithm>

#include "cursor/capture/logged_columns.hpp"
#include "cursor/read/page.hpp"

namespace rowcall::capture {
namespace {

using namespace fmt::literals;

// CREATE TRIGGER waits for the table's writers, and later ones wait behind it.
constexpr std::string_view begin_sql = R"(BEGIN;
SET LOCAL lock_timeout = '5s';
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
)";

constexpr std::string_view entry_columns_sql = R"(
        position int8, xid xid8, began timestamptz, part oid, kind "char", old_version tid, new_version tid,
        writer text, actor text, old_row text, new_row text, old_texts text, new_texts text)";

constexpr std::string_view state_columns_sql = R"(
      id uuid PRIMARY KEY DEFAULT gen_random_uuid(), losses int DEFAULT 0, emptied int8 DEFAULT 0,
      source text, numbering text, repairs int DEFAULT 0, as_text text[], late text[], watched regclass)";

// No table that survives a crash can be kept out of such a publication.
constexpr std::string_view publication_sql = R"(
    IF EXISTS (SELECT FROM pg_publication WHERE puballtables) THEN
      RAISE 'a publication FOR ALL TABLES would send the log, and halt each subscriber that lacks its tables'
        USING HINT = 'On each PostgreSQL subscriber, run what `rowcall capture JOB --subscriber` prints. '
          'Then run here what `rowcall capture JOB --published` prints.';
    END IF;)";

// A subscription passes over the changes of a table that it has not been refreshed to include. One that has
// been gets a table's oid as its name, which may be none here.
constexpr std::string_view subscriber_sql = R"(CREATE SCHEMA IF NOT EXISTS rowcall_capture;
CREATE TABLE IF NOT EXISTS {log}_0 ({entry_columns});
CREATE TABLE IF NOT EXISTS {log}_1 (LIKE {log}_0);
CREATE TABLE IF NOT EXISTS {log}_2 (LIKE {log}_0);
CREATE TABLE IF NOT EXISTS {log}_state ({state_columns});
ALTER TABLE {log}_state ALTER watched TYPE text;
)";

// pg_write_all_data gives every right to write but that to truncate. Row security would stop it too, but
// would make pg_dump fail for a role with pg_read_all_data.
constexpr std::string_view guard_sql = R"(
CREATE OR REPLACE FUNCTION {log}_guard() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
  RAISE insufficient_privilege USING MESSAGE = 'permission denied: only its triggers and its owner write to this log';
END $body$;
)";

// Only this runs under the job's search path, which decides whether a regclass has its schema.
constexpr std::string_view json_sql = R"(
CREATE OR REPLACE FUNCTION {log}_json(logged record) RETURNS json
LANGUAGE plpgsql SET search_path = {path} AS $body$
BEGIN
  RETURN pg_catalog.row_to_json(logged);
END $body$;
)";

// Default privileges would otherwise give the application's roles a way in. The row at position 0 of each
// table shows that nobody else has emptied it.
constexpr std::string_view log_sql = R"(
DO $do$
DECLARE
  holder text;
BEGIN
  IF to_regnamespace('rowcall_capture') IS NULL THEN
    CREATE SCHEMA rowcall_capture;
    FOR holder IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                  FROM pg_namespace, aclexplode(nspacl) a
                  WHERE nspname = 'rowcall_capture' AND a.grantee <> nspowner LOOP
      EXECUTE format('REVOKE ALL ON SCHEMA rowcall_capture FROM %s', holder);
    END LOOP;
  END IF;
  IF to_regclass('{log}') IS NULL THEN{publication}
    FOR n IN 0..2 LOOP
      EXECUTE format('CREATE TABLE {log}_%s ({entry_columns})
        WITH (autovacuum_enabled = false)', n);
      EXECUTE format('CREATE INDEX {name}_%s_position ON {log}_%1$s (position)', n);
      EXECUTE format('CREATE INDEX {name}_%s_xid ON {log}_%1$s (xid)', n);
      EXECUTE format('INSERT INTO {log}_%s VALUES (0)', n);
    END LOOP;
    CREATE VIEW {log} AS
      TABLE {log}_0 UNION ALL
      TABLE {log}_1 UNION ALL
      TABLE {log}_2;
    CREATE SEQUENCE {log}_position;
    CREATE SEQUENCE {log}_slot MINVALUE 0;
    CREATE TABLE {log}_state ({state_columns});
  END IF;
  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = '{log}_state'::regclass AND attname = 'watched') THEN
    ALTER TABLE {log}_state ADD watched regclass;
  END IF;
  CREATE SEQUENCE IF NOT EXISTS {log}_excluded MINVALUE 0;
  COMMENT ON VIEW {log} IS {table_in_job};
  -- Entries that are already there lack the columns that are logged only from now on.
  PERFORM set_config('rowcall.logged_before', '', true);
  IF to_regproc('{log}_columns') IS NOT NULL THEN
    PERFORM set_config('rowcall.logged_before', {log}_columns({table}::regclass)::text, true);
  END IF;
END $do$;
)";

// A writer's snapshot may be older than a rename, so the names do not come from pg_attribute. The test of a
// right that nobody can have is NULL just for a number that is no column's.
constexpr std::string_view columns_sql = R"(
-- The columns that are logged.
CREATE OR REPLACE FUNCTION {log}_columns(part oid) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
  unseen int := CASE current_setting('transaction_isolation') WHEN 'read committed' THEN 0 ELSE 200 END;
  last_number int := coalesce((SELECT relnatts FROM pg_class WHERE oid = part), 0) + unseen;
  newer record;
  names text[] := ARRAY(
    SELECT (pg_identify_object_as_address('pg_class'::regclass, part, n)).object_names[3]
    FROM generate_series(1, last_number) n
    WHERE has_column_privilege('public', part, n::int2, 'SELECT WITH GRANT OPTION') IS NOT NULL);
BEGIN{choice}
END $body$;
)";

constexpr std::string_view choice_sql = R"(
  -- A column is known by its number, which outlasts a rename, but not a restore of the table.
  IF NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid}
                 AND classid = 'pg_type'::regclass AND concat_ws(' ', refobjid, xmin) = {numbering}) THEN
    RETURN ARRAY(SELECT c FROM unnest(names) c WHERE c = ANY ({logged}));
  END IF;{newer}
  RETURN ARRAY(SELECT c FROM unnest(names) c WHERE c <> ALL ({excluded}) AND ({test}));)";

// No writer waits for a sequence, and no snapshot is too old for it. Two columns that share a bit both stay
// out, which the reader reports.
constexpr std::string_view newer_columns_sql = R"(
  -- The sequence has a bit for each newer column that a write or a poll has met under an excluded name.
  FOR newer IN
    SELECT (pg_identify_object_as_address('pg_class'::regclass, {oid}, n)).object_names[3] AS name,
      1::int8 << (n % 63) AS mark, coalesce(pg_sequence_last_value('{log}_excluded'), 0) AS marks
    FROM generate_series({last_known} + 1, (SELECT relnatts FROM pg_class WHERE oid = {oid}) + unseen) n
    WHERE has_column_privilege('public', {oid}::oid, n::int2, 'SELECT WITH GRANT OPTION') IS NOT NULL
  LOOP
    IF newer.marks & newer.mark <> 0 THEN
      names := array_remove(names, newer.name);
    ELSIF newer.name = ANY ({excluded}) AND NOT current_setting('transaction_read_only')::bool THEN
      PERFORM setval('{log}_excluded', coalesce(pg_sequence_last_value('{log}_excluded'), 0) | newer.mark);
    END IF;
  END LOOP;)";

constexpr std::string_view names_by_number_sql = R"(ARRAY(
    SELECT (pg_identify_object_as_address('pg_class'::regclass, {oid}, n)).object_names[3]
    FROM unnest('{{{numbers}}}'::int2[]) n
    WHERE has_column_privilege('public', {oid}::oid, n, 'SELECT WITH GRANT OPTION') IS NOT NULL))";

// These are the settings under which a poll reads.
constexpr std::string_view definer_sql =
    R"(LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = 'postgres' SET extra_float_digits = 3
SET bytea_output = 'hex' SET lc_monetary = {})";

constexpr std::string_view all_columns_sql = R"(
    old_json := {to_json}(OLD)::text;
    new_json := {to_json}(NEW)::text;)";

// A plan that names a column would fail in every open session once that has changed.
constexpr std::string_view some_columns_sql = R"(
    query := (SELECT format('SELECT {to_json}(r.*)::text FROM (SELECT %s) r',
                            string_agg(format('($1).%I', c), ', '))
              FROM unnest({log}_columns(TG_RELID)) c{among});
    IF TG_OP <> 'INSERT' THEN EXECUTE query INTO old_json USING OLD; END IF;
    IF TG_OP <> 'DELETE' THEN EXECUTE query INTO new_json USING NEW; END IF;)";

// JSON has one null for two, and no bounds of arrays. Without these texts, the reader reports a gap.
constexpr std::string_view texts_sql = R"(
  BEGIN
    query := (SELECT format('SELECT row_to_json(r.*)::text FROM (SELECT %s) r',
                            string_agg(format('($1).%I::text', c), ', '))
              FROM unnest({log}_columns(TG_RELID)) c WHERE c = ANY ({as_text}));
    IF what IN ('U', 'D') THEN EXECUTE query INTO old_texts USING OLD; END IF;
    IF what IN ('U', 'I') THEN EXECUTE query INTO new_texts USING NEW; END IF;
  EXCEPTION WHEN OTHERS THEN NULL;
  END;)";

// The trigger fires at the end of its statement, so a statement that runs inside that one may log a later
// change of the row first. The versions are noted where that can have happened.
constexpr std::string_view insert_sql = R"(
    INSERT INTO {log}_{slot} VALUES (
      nextval('{log}_position'), pg_current_xact_id(), now(), TG_RELID, what,
      CASE WHEN age(OLD.xmin) <= 0 THEN OLD.ctid END, CASE WHEN NEW.xmax <> 0 THEN NEW.ctid END,
      {author}, old_json, new_json, old_texts, new_texts);)";

constexpr std::string_view author_sql =
    "coalesce(nullif(current_setting('role'), 'none'), session_user), current_setting('rowcall.actor', true)";

// A new partition inherits the trigger, so whoever owns the table by then needs the right to its function.
// All have that, and so it must log nothing for a table of their own.
constexpr std::string_view partitions_sql = "\n  GRANT EXECUTE ON FUNCTION {log}_row TO PUBLIC;";

constexpr std::string_view strangers_sql = R"(
  IF pg_partition_root(TG_RELID) IS DISTINCT FROM {oid} THEN
    IF EXISTS (SELECT FROM {log}_state WHERE watched NOT IN (SELECT pg_partition_ancestors(TG_RELID))) THEN
      RETURN NULL;
    END IF;
  END IF;)";

constexpr std::string_view row_sql = R"(
CREATE OR REPLACE FUNCTION {log}_row() RETURNS trigger
{definer} AS $body$
DECLARE
  what "char" := left(TG_OP, 1)::"char";
  slot int8 := pg_sequence_last_value('{log}_slot') % 3;
  old_json text;
  new_json text;
  old_texts text;
  new_texts text;
  query text;
BEGIN{strangers}
  BEGIN{rows}
    IF greatest(octet_length(old_json), octet_length(new_json)) > {largest_row} THEN RAISE 'too large'; END IF;
  EXCEPTION WHEN OTHERS THEN
    -- The write goes on. Its event has only the key, and becomes a failed run.
    what := lower(what::text)::"char";
    old_json := CASE WHEN TG_OP <> 'INSERT' THEN '{{}}' END;
    new_json := CASE WHEN TG_OP <> 'DELETE' THEN '{{}}' END;
    BEGIN{keys}
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
  END;{texts}
  IF slot = 1 THEN{insert_1}
  ELSIF slot = 2 THEN{insert_2}
  ELSE{insert_0}
  END IF;
  RETURN NULL;
END $body$;
)";

// A new partition inherits no trigger for TRUNCATE, so the table above it stands in. A detached one has lost
// its other trigger. A snapshot that is older than both shows neither. Any of the rows may be this
// transaction's own, so each has a version, but one that no row has.
constexpr std::string_view truncate_sql = R"(
-- Logs a delete for each row, and then 'T', or 'F' if that has failed.
CREATE OR REPLACE FUNCTION {log}_truncate() RETURNS trigger
{definer} SET row_security = off AS $body$
DECLARE
  part oid;
  entry text := format($$INSERT INTO {log}_%s
    SELECT nextval('{log}_position'), pg_current_xact_id(), now(), $1, $2::"char", '(0,0)', NULL,
      {author}, $$,
    coalesce(pg_sequence_last_value('{log}_slot'), 0) % 3);
BEGIN
  FOR part IN WITH RECURSIVE family(oid) AS (
      SELECT TG_RELID WHERE (SELECT bool_or(tgname <> TG_NAME) IS NOT FALSE FROM pg_trigger
                             WHERE tgrelid = TG_RELID AND tgname IN ('{row_trigger}', TG_NAME)) UNION
      SELECT c.oid FROM family JOIN pg_inherits ON inhparent = family.oid JOIN pg_class c ON c.oid = inhrelid
      WHERE c.relispartition AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = TG_NAME AND tgenabled IN ('A', 'O')))
    SELECT oid FROM family JOIN pg_class USING (oid) WHERE relkind = 'r'
  LOOP
    BEGIN
      EXECUTE entry || (
        SELECT format('{to_json}(r.*)::text, NULL, %s FROM (SELECT %s FROM ONLY %s) r',
          coalesce('(SELECT row_to_json(t.*)::text FROM (SELECT '
            || string_agg(format('r.%I::text', c), ', ') FILTER (WHERE c = ANY ({as_text})) || ') t)', 'NULL'),
          string_agg(quote_ident(c), ', '), part::regclass)
        FROM unnest({log}_columns(part)) c) USING part, 'D';
      -- TRUNCATE also removes the rows that an older snapshot does not show.
      EXECUTE entry || '$3, pg_relation_filenode($1)::text' USING part, 'T', CASE WHEN current_setting('transaction_isolation')
        <> 'read committed' THEN pg_snapshot_xmin(pg_current_snapshot())::text END;
    EXCEPTION WHEN OTHERS THEN
      EXECUTE entry || 'NULL' USING part, 'F';
    END;
  END LOOP;
  RETURN NULL;
END $body$;
)";

// The writers are moved first, and never to a table that this transaction locks. The pause is for one that
// has just read the number of the table that they leave.
constexpr std::string_view empty_sql = R"(
-- Moves the writers to an empty table, and truncates the others if rowcall has saved all that is in them.
CREATE OR REPLACE FUNCTION {log}_empty(saved pg_snapshot, restored_upto int8, clock int8, started timestamptz)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
AS $body$
DECLARE
  slot int8 := coalesce(pg_sequence_last_value('{log}_slot'), 0) % 3;
  used int8[] := '{{}}';
  top int8;
  has_unsaved bool;
  unsaved text := 'SELECT count(*) > 0 FROM (SELECT FROM {log}_%s WHERE position + 0 > $2
    AND (xid >= pg_snapshot_xmax($1) OR xid = ANY (ARRAY(SELECT pg_snapshot_xip($1)))) LIMIT 1) s';
BEGIN
  PERFORM {log}_columns(watched) FROM {log}_state;  -- This notes a newer column that is excluded.
  IF started <> pg_postmaster_start_time() THEN RETURN; END IF;
  FOR n IN 0..2 LOOP
    EXECUTE format('WITH lost AS (INSERT INTO {log}_%s SELECT 0
      WHERE NOT EXISTS (SELECT FROM {log}_%1$s WHERE position = 0) RETURNING 1)
      UPDATE {log}_state SET losses = losses + 1 FROM lost', n);
    EXECUTE format('SELECT max(position) FROM {log}_%s', n) INTO top;
    IF top > 0 OR pg_relation_size('{log}_' || n) > 65536 THEN used := used || n::int8; END IF;
  END LOOP;
  IF slot = ANY (used) AND cardinality(used) < 3 THEN
    slot := setval('{log}_slot', (SELECT min(n) FROM generate_series(0, 2) n WHERE n <> ALL (used)));
    PERFORM pg_sleep(0.005);
  END IF;
  FOREACH slot IN ARRAY array_remove(used, slot) LOOP
    EXECUTE format(unsaved, slot) INTO has_unsaved USING saved, restored_upto;
    CONTINUE WHEN has_unsaved;
    BEGIN
      EXECUTE format('LOCK TABLE {log}_%s NOWAIT', slot);
      EXECUTE format(unsaved, slot) INTO has_unsaved USING saved, restored_upto;
      IF has_unsaved THEN RAISE lock_not_available; END IF;
      EXECUTE format('TRUNCATE {log}_%s; INSERT INTO {log}_%1$s VALUES (0)', slot);
      UPDATE {log}_state SET emptied = greatest(emptied, clock);
    EXCEPTION WHEN lock_not_available THEN NULL;
    END;
  END LOOP;
END $body$;
)";

// A type's cast to json runs inside the trigger, so a superuser who runs the script must not stay the owner.
// A trigger that is as it should be is left alone, since the agent takes any change of it for a gap.
constexpr std::string_view triggers_sql = R"(
-- The log belongs to the table's owner, and only the job's role may read it besides.
DO $do$
#variable_conflict use_variable
<<here>> DECLARE
  watched regclass := {table};
  keeper regrole := (SELECT relowner FROM pg_class WHERE oid = watched);
  reader text := {role};
  item record;
  holder text;
BEGIN
  -- The agent has to learn of a trigger that was out of order, also after this has mended it.
  UPDATE {log}_state SET repairs = repairs + 1
  WHERE EXISTS (SELECT FROM pg_trigger WHERE tgname = '{row_trigger}' AND tgenabled <> 'A')
    OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgname = '{row_trigger}' AND tgrelid = watched);
  INSERT INTO {log}_state SELECT WHERE NOT EXISTS (TABLE {log}_state);
  UPDATE {log}_state SET watched = here.watched, numbering = {chosen_numbering}, as_text = {as_text},
    late = ARRAY(SELECT c FROM unnest({log}_columns(watched)) c WHERE c = ANY (late)
                 OR c <> ALL (nullif(current_setting('rowcall.logged_before'), '')::text[])),
    source = (SELECT md5(prosrc) FROM pg_proc WHERE oid = '{log}_row'::regproc);
  IF NOT (has_schema_privilege(keeper, 'rowcall_capture', 'USAGE')
          AND has_schema_privilege(keeper, 'rowcall_capture', 'CREATE')) THEN
    EXECUTE format('GRANT USAGE, CREATE ON SCHEMA rowcall_capture TO %s', keeper);
  END IF;
  FOR item IN
    SELECT 'TABLE ' || oid::regclass AS name, relowner AS owner, relacl AS rights FROM pg_class
    WHERE relnamespace = 'rowcall_capture'::regnamespace AND relkind IN ('r', 'v', 'S')
      AND starts_with(relname || '_', '{name}_')
    UNION ALL
    SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
    WHERE pronamespace = 'rowcall_capture'::regnamespace AND starts_with(proname, '{name}_')
  LOOP
    FOR holder IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
                  FROM aclexplode(item.rights) WHERE grantee <> item.owner LOOP
      EXECUTE format('REVOKE ALL ON %s FROM %s', item.name, holder);
    END LOOP;
    IF item.owner <> keeper THEN EXECUTE format('ALTER %s OWNER TO %s', item.name, keeper); END IF;
  END LOOP;
  IF NOT has_schema_privilege(reader, 'rowcall_capture', 'USAGE') THEN
    EXECUTE format('GRANT USAGE ON SCHEMA rowcall_capture TO %I', reader);
  END IF;
  EXECUTE format('GRANT SELECT ON {log}, {log}_state, {log}_position, {log}_excluded TO %I', reader);
  EXECUTE format('GRANT EXECUTE ON FUNCTION {log}_columns, {log}_empty TO %I', reader);{partitions}
  FOR item IN SELECT oid::regclass AS name FROM pg_class c
    WHERE relnamespace = 'rowcall_capture'::regnamespace AND relkind = 'r' AND starts_with(relname, '{name}_')
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'guard')
  LOOP
    EXECUTE format('CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON %s
      WHEN (NOT has_table_privilege(%1$L::regclass, ''TRUNCATE'')) EXECUTE FUNCTION {log}_guard()', item.name);
  END LOOP;
  IF EXISTS (SELECT FROM unnest({log}_columns(watched)) c
             WHERE NOT has_column_privilege(reader, watched, c, 'SELECT')) THEN
    EXECUTE format('GRANT SELECT %s ON %s TO %I', {granted}, watched, reader);
  END IF;

  FOR item IN
    WITH RECURSIVE family(oid, depth) AS (
      SELECT watched::oid, 0 UNION SELECT inhrelid, depth + 1 FROM family JOIN pg_inherits ON inhparent = oid)
    SELECT oid::regclass AS part, t.* FROM family, (VALUES
      ('{row_trigger}', 'AFTER INSERT OR UPDATE OR DELETE', 'ROW', '{log}_row'),
      ('{truncate_trigger}', 'BEFORE TRUNCATE', 'STATEMENT', '{log}_truncate')) t(name, events, level, calls)
    ORDER BY depth
  LOOP
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = item.part AND tgname = item.name) THEN
      EXECUTE format('CREATE TRIGGER %I %s ON %s FOR EACH %s EXECUTE FUNCTION %s()',
                     item.name, item.events, item.part, item.level, item.calls);
    END IF;
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = item.part AND tgname = item.name AND tgenabled <> 'A') THEN
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', item.part, item.name);
    END IF;
  END LOOP;

  -- No setval() can use up the positions, and so make a write fail.
  IF NOT (SELECT seqcycle FROM pg_sequence WHERE seqrelid = '{log}_position'::regclass) THEN
    ALTER SEQUENCE {log}_position MAXVALUE 4000000000000000000 CYCLE;
  END IF;
  IF pg_sequence_last_value('{log}_excluded') > 0 THEN ALTER SEQUENCE {log}_excluded RESTART; END IF;
END $do$;
)";

constexpr std::string_view granted_columns_sql =
    "(SELECT '(' || string_agg(quote_ident(c), ', ') || ')' FROM unnest({log}_columns(watched)) c)";

// The triggers go with their functions, and first, so that no writer meets a missing table.
constexpr std::string_view drop_sql = R"(DO $do$
DECLARE
  name text;
BEGIN
  FOR name IN SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('rowcall_capture')
              AND relkind = 'v' AND ({choice}) LOOP
    EXECUTE format('DROP FUNCTION IF EXISTS {0}_row, {0}_truncate, {0}_guard CASCADE;
      DROP FUNCTION IF EXISTS {0}_columns, {0}_empty, {0}_json;
      DROP VIEW {0};
      DROP TABLE IF EXISTS {0}_0, {0}_1, {0}_2, {0}_state;
      DROP SEQUENCE IF EXISTS {0}_position, {0}_slot, {0}_excluded', name);
  END LOOP;{more}
END $do$;
)";

constexpr std::string_view drop_schema_sql = R"(
  BEGIN
    DROP SCHEMA IF EXISTS rowcall_capture;
  EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL;  -- Other jobs use it.
  END;)";

// It stands inside dollar quotes, so it has no dollar sign.
std::string literal(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_safe = static_cast<unsigned char>(letter) >= ' ' && letter != '$' && letter != '\\';
    escaped += letter == '\'' ? "''"
               : is_safe      ? std::string(1, letter)
                              : fmt::format("\\x{:02x}", int{letter});
  }
  return (escaped.find('\\') == std::string::npos ? "'" : "E'") + escaped + '\'';
}

std::string array_of(std::vector<std::string> names) {
  for (std::string& name : names) name = literal(name);
  return fmt::format("ARRAY[{}]::text[]", fmt::join(names, ", "));
}

std::string choice_of_columns(const LogName& log, const TableSpec& spec, const TableShape& shape) {
  if (!chooses_columns(spec)) return "\n  RETURN names;";
  const std::vector<std::string> logged = logged_columns(spec, shape);
  const auto names_now = [&](const std::vector<std::string>& names) {
    std::vector<std::int64_t> numbers;
    numbers.reserve(names.size());
    for (const std::string& name : names) numbers.push_back(find_column(shape.all_columns, name)->number);
    return fmt::format(names_by_number_sql, "oid"_a = shape.oid,
                       "numbers"_a = fmt::format("{}", fmt::join(numbers, ",")));
  };
  std::string test = "c = ANY (" + names_now(logged) + ")";
  std::string newer;
  // Once an excluded column has lost its name, a new one may have had that name, and so be excluded too.
  if (spec.columns.empty()) {
    std::vector<std::string> left_out = names_of(shape.all_columns);
    std::erase_if(left_out, [&](const std::string& name) { return std::ranges::count(logged, name) > 0; });
    test = fmt::format("{} = {} OR {}", names_now(left_out), array_of(left_out), test);
    newer = fmt::format(newer_columns_sql, "oid"_a = shape.oid, "log"_a = "rowcall_capture." + log.name,
                        "last_known"_a = shape.all_columns.empty() ? 0 : shape.all_columns.back().number,
                        "excluded"_a = array_of(shape.excluded));
  }
  return fmt::format(choice_sql, "oid"_a = shape.oid,
                     "numbering"_a = literal(shape.history->last_seen.numbering),
                     "logged"_a = array_of(logged), "excluded"_a = array_of(shape.excluded), "test"_a = test,
                     "newer"_a = newer);
}

std::string drop_logs(const std::string& choice, std::string_view more) {
  return fmt::format(fmt::runtime(drop_sql), "rowcall_capture.%1$s", "choice"_a = choice, "more"_a = more);
}

LogName log_for(pg::Connection& connection, const TableSpec& spec, const TableShape& shape) {
  const std::string job = name_of_job(spec);
  return LogName::find(connection, job, shape).value_or(LogName::for_new(job, shape));
}

// The values that the parts of the SQL are filled in from. A part may be the value of a later one.
class Values {
 public:
  Values(const LogName& log, const TableSpec& spec, const TableShape& shape) {
    const std::string schema =
        shape.full_name.substr(0, shape.full_name.size() - spec.name.name.name().size() - 1);
    values_ = {
        {"log", "rowcall_capture." + log.name},
        {"name", log.name},
        {"oid", std::to_string(shape.oid)},
        {"table", literal(pg::QualifiedName{pg::Identifier::from_catalog(schema), spec.name.name}.quoted())},
        {"table_in_job", literal(spec.name.text())},
        {"row_trigger", log.row_trigger()},
        {"truncate_trigger", log.truncate_trigger()},
        {"entry_columns", std::string(entry_columns_sql)},
        {"state_columns", std::string(state_columns_sql)},
        {"author", std::string(author_sql)},
        {"largest_row", std::to_string(largest_row)},
        {"definer", fmt::format(definer_sql, literal(shape.lc_monetary))}};
  }

  std::string& operator[](const std::string& name) { return values_[name]; }
  std::string fill(std::string_view sql) const {
    fmt::dynamic_format_arg_store<fmt::format_context> named;
    for (const auto& [name, value] : values_) named.push_back(fmt::arg(name.c_str(), value));
    return fmt::vformat(sql, named);
  }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace

std::string install_script(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                           bool may_be_published) {
  const LogName log = log_for(connection, spec, shape);
  const pg::Rows session = pg::read(
      connection,
      pg::Sql(
          "SELECT current_user, (SELECT string_agg(quote_ident(name), ', ' ORDER BY place) "
          "FROM unnest(array_append(current_schemas(false), 'pg_temp')) WITH ORDINALITY path(name, place))"));
  const std::vector<std::string> as_text = columns_as_text(connection, spec, shape);
  const bool needs_path = depends_on_search_path(spec, shape);
  Values values(log, spec, shape);
  values["role"] = literal(session.text(0, 0));
  values["path"] = session.text(0, 1);
  values["as_text"] = array_of(as_text);
  values["to_json"] = needs_path ? values.fill("{log}_json") : "row_to_json";
  values["choice"] = choice_of_columns(log, spec, shape);
  values["chosen_numbering"] = literal(column_numbering(spec, shape));
  values["publication"] = may_be_published ? "" : publication_sql;
  values["granted"] = chooses_columns(spec) ? values.fill(granted_columns_sql) : "''";
  values["texts"] = as_text.empty() ? "" : values.fill(texts_sql);
  values["partitions"] = shape.relkind == 'p' ? values.fill(partitions_sql) : "";
  values["strangers"] = shape.relkind == 'p' ? values.fill(strangers_sql) : "";
  values["among"] = "";
  values["rows"] = values.fill(chooses_columns(spec) ? some_columns_sql : all_columns_sql);
  values["among"] = " WHERE c = ANY (" + array_of(names_of(shape.key)) + ")";
  values["keys"] = values.fill(some_columns_sql);
  for (int slot = 0; slot < log_tables; ++slot) {
    values["slot"] = std::to_string(slot);
    values[fmt::format("insert_{}", slot)] = values.fill(insert_sql);
  }

  std::string script =
      fmt::format("-- Logs the changes of {} for rowcall's job {}.\n{}",
                  Json(shape.history->last_seen.table).dump(), Json(spec.job).dump(), begin_sql);
  for (const std::string_view part : {log_sql, guard_sql, columns_sql, needs_path ? json_sql : "", row_sql,
                                      truncate_sql, empty_sql, triggers_sql})
    script += values.fill(part);
  script += "\n-- An earlier table of this name may have left a log that nobody reads.\n";
  script += drop_logs(fmt::format("starts_with(relname, '{}') AND relname <> '{}'",
                                  LogName::prefix_of(name_of_job(spec), shape), log.name),
                      "");
  return script + "COMMIT;\n";
}

std::string subscriber_script(pg::Connection& connection, const TableSpec& spec, const TableShape& shape) {
  return fmt::format("-- Lets a subscriber take the log of {} for rowcall's job {}.\n{}{}COMMIT;\n",
                     Json(shape.history->last_seen.table).dump(), Json(spec.job).dump(), begin_sql,
                     Values(log_for(connection, spec, shape), spec, shape).fill(subscriber_sql));
}

std::string removal_script(std::span<const std::string> jobs) {
  std::vector<std::string> choices;
  for (const std::string& job : jobs)
    choices.push_back("starts_with(relname, '" + LogName::prefix_of(job) + "')");
  return fmt::format(
      "-- Removes the triggers and logs of rowcall's job {}, with any changes that it has not "
      "read.\n{}\n{}COMMIT;\n",
      Json(jobs.front()).dump(), begin_sql,
      drop_logs(fmt::format("{}", fmt::join(choices, " OR ")), drop_schema_sql));
}

}  // namespace rowcall::capture
