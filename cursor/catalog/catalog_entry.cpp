#include "cursor/catalog/catalog_entry.hpp"

#include <algorithm>

#include "core/pg/array.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Param;
using pg::Sql;

// A role's own setting would hide the server's, which is then best read from the zone of its log. To
// reset the setting gives what pg_settings would, which lists every other one first.
constexpr pg::Literal server_timezone_sql = R"(coalesce(
  (SELECT substr(setting, 10) FROM pg_catalog.pg_db_role_setting s, unnest(s.setconfig) setting
   WHERE s.setrole = 0 AND setting ILIKE 'timezone=%'
     AND s.setdatabase = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())),
  (SELECT current_setting('log_timezone') FROM pg_catalog.pg_db_role_setting s, unnest(s.setconfig) setting
   WHERE s.setrole = (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user)
     AND setting ILIKE 'timezone=%' LIMIT 1),
  pg_catalog.set_config('TimeZone', NULL, true)))";

// A dump that is loaded into a new cluster may get the same oids, but hardly in a transaction of the same id.
// The row that ties a table to its type is written only once.
constexpr pg::Literal numbering_sql = R"(concat_ws(' ', c.oid, (
  SELECT min(xmin::text) FROM pg_catalog.pg_depend
  WHERE classid = 'pg_catalog.pg_type'::regclass AND objid = c.reltype)))";

// From PostgreSQL 18 on, a NOT NULL may leave out the older rows, or those of the table's children.
constexpr pg::Literal attributes_sql = R"(
SELECT a.attname, a.atttypid, a.attcollation, a.atttypmod, a.attnum, a.atthasdef,
  a.attnotnull AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_constraint n WHERE n.conrelid = a.attrelid AND n.contype = 'n'
      AND n.conkey[1] = a.attnum AND (NOT n.convalidated OR n.connoinherit) OFFSET 0) AS is_required
FROM pg_catalog.pg_attribute a WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = item)";

// This follows those `attributes`, and looks at each of their types once. A type with no btree class of its
// own, such as varchar, an array or an enum, sorts by a built-in one.
constexpr pg::Literal columns_sql = R"(),
types AS MATERIALIZED (
  SELECT a.*, bn.nspname AS type_schema, b.typname, b.typcategory, cn.nspname AS collation_schema, co.collname,
    CASE WHEN NOT pg_catalog.has_schema_privilege(bn.oid, 'USAGE') THEN NULL
         WHEN operators.found > 0 THEN operators.schema
         WHEN bn.nspname = 'pg_catalog' OR b.typtype <> 'b' OR b.typcategory = 'A' THEN 'pg_catalog'
    END AS operator_schema
  FROM (SELECT DISTINCT atttypid, attcollation FROM attributes) a
  CROSS JOIN LATERAL (SELECT * FROM pg_catalog.pg_type WHERE oid = (
    WITH RECURSIVE chain(oid, depth) AS (SELECT a.atttypid, 0 UNION ALL
      SELECT (SELECT typbasetype FROM pg_catalog.pg_type WHERE oid = chain.oid), depth + 1 FROM chain WHERE oid <> 0)
    SELECT oid FROM chain WHERE oid <> 0 ORDER BY depth DESC LIMIT 1) OFFSET 0) b
  CROSS JOIN LATERAL (SELECT * FROM pg_catalog.pg_namespace WHERE oid = b.typnamespace OFFSET 0) bn
  LEFT JOIN LATERAL (SELECT * FROM pg_catalog.pg_collation WHERE oid = a.attcollation OFFSET 0) co ON true
  LEFT JOIN LATERAL (SELECT * FROM pg_catalog.pg_namespace WHERE oid = co.collnamespace OFFSET 0) cn ON true
  CROSS JOIN LATERAL (
    SELECT count(*), CASE WHEN count(DISTINCT n.oid) = 1
      AND bool_and(o.oprname::text = (ARRAY['<', '<=', '=', '>=', '>'])[m.amopstrategy]
                   AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')) THEN min(n.nspname::text) END
    FROM pg_catalog.pg_opclass c
    JOIN pg_catalog.pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = b.oid AND m.amoprighttype = b.oid
    JOIN pg_catalog.pg_operator o ON o.oid = m.amopopr
    JOIN pg_catalog.pg_namespace n ON n.oid = o.oprnamespace
    WHERE c.opcintype = b.oid AND c.opcdefault
      AND c.opcmethod = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'btree')) operators(found, schema))
SELECT attname, type_schema, typname, typcategory, collation_schema, collname, is_required, atttypmod,
  operator_schema, attnum, atthasdef, place
FROM attributes JOIN types USING (atttypid, attcollation) ORDER BY place, attnum)";

// This follows the first part of a recursive `used(oid)`, and adds the types that those are made of. The ones
// with a lower oid are built in.
constexpr pg::Literal inner_types_sql = R"(
  UNION SELECT part FROM used, LATERAL (SELECT * FROM pg_catalog.pg_type WHERE oid = used.oid OFFSET 0) t,
    unnest(ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid)) part
  WHERE part >= 16384))";

// This follows `used`, which begins with the type of the column `a`. The row that ties a type to its array
// type is written only once.
constexpr pg::Literal definition_sql = R"(
SELECT pg_catalog.json_build_array(a.atttypid, pg_catalog.json_object_agg(t.oid, pg_catalog.json_build_object(
  'of', nullif(greatest(typbasetype, typelem), 0),
  'made', concat_ws(' ', t.oid, (SELECT min(xmin::text) FROM pg_catalog.pg_depend
                                 WHERE classid = 'pg_catalog.pg_type'::regclass AND objid = t.typarray)),
  'labels', (SELECT pg_catalog.json_object_agg(oid, enumlabel ORDER BY oid) FROM pg_catalog.pg_enum WHERE enumtypid = t.oid),
  'attributes', (SELECT pg_catalog.json_object_agg(attnum, ARRAY[attname::text, atttypid::text] ORDER BY attnum)
                 FROM pg_catalog.pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped)) ORDER BY t.oid))
FROM used, LATERAL (SELECT * FROM pg_catalog.pg_type WHERE oid = used.oid OFFSET 0) t HAVING bool_or(typtype IN ('e', 'c'))
) found(definition) WHERE a.attrelid = item AND a.atttypid >= 16384)";

// This follows `used` too.
constexpr pg::Literal definitions_version_sql = R"(
SELECT sum(writer::text::int8) FROM used, LATERAL (
  SELECT xmin FROM pg_catalog.pg_enum WHERE enumtypid = used.oid UNION ALL SELECT xmin FROM pg_catalog.pg_attribute
  WHERE attrelid = (SELECT typrelid FROM pg_catalog.pg_type WHERE oid = used.oid) OFFSET 0) s(writer))";

// A parent's index says nothing about the tables that inherit from it.
constexpr pg::Literal unique_indexes_sql = R"(
SELECT i.indexrelid, i.indisprimary, a.attname, c.relkind = 'p' OR NOT c.relhassubclass
FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indrelid,
     unnest(i.indkey::int2[]) WITH ORDINALITY k(attnum, place), pg_catalog.pg_attribute a
WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL AND k.place <= i.indnkeyatts
  AND a.attrelid = i.indrelid AND a.attnum = k.attnum AND i.indrelid = item ORDER BY k.place)";

// A serial column's default depends on its sequence; an identity column's sequence depends on the column.
constexpr pg::Literal sequences_sql = R"(
SELECT used.attnum, s.* FROM (
  SELECT f.adnum, d.refobjid FROM pg_catalog.pg_attrdef f, LATERAL (
    SELECT refobjid FROM pg_catalog.pg_depend
    WHERE classid = 'pg_catalog.pg_attrdef'::regclass AND objid = f.oid OFFSET 0) d WHERE f.adrelid = item
  UNION ALL SELECT refobjsubid, objid FROM pg_catalog.pg_depend
  WHERE refclassid = 'pg_catalog.pg_class'::regclass AND refobjid = item AND refobjsubid > 0 AND deptype = 'i'
) used(attnum, oid), LATERAL (SELECT seqrelid, seqstart FROM pg_catalog.pg_sequence WHERE seqrelid = used.oid OFFSET 0) s)";

// The index may be on the partitions alone, and a partial one may fit the job's `where`.
constexpr pg::Literal index_beginning_with_sql = R"(
SELECT FROM (SELECT item UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = item) part(oid),
  LATERAL (SELECT indkey FROM pg_catalog.pg_index WHERE indrelid = part.oid AND indisvalid OFFSET 0) i
WHERE (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = part.oid AND attnum = i.indkey[0]) = )";

// A TimescaleDB hypertable is a parent by inheritance, and other column stores are access methods.
constexpr pg::Literal storage_sql = R"(
WITH RECURSIVE family(oid) AS (SELECT item UNION
  SELECT i.inhrelid FROM family JOIN pg_catalog.pg_inherits i ON i.inhparent = family.oid)
SELECT bool_or(p.relkind = 'f'),
  bool_or(p.relkind = 'r' AND (p.relhassubclass OR (SELECT amname FROM pg_catalog.pg_am WHERE oid = p.relam) <> 'heap')),
  bool_and(p.relpersistence = 'u') FILTER (WHERE p.relkind <> 'p'),
  bool_or(p.relpersistence = 'u') FILTER (WHERE p.relkind <> 'p'), sum(p.relfilenode::int8),
  sum(greatest(p.reltuples, 0)) FILTER (WHERE p.relkind <> 'p')::int8,
  (SELECT pg_catalog.to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL)
FROM family, LATERAL (SELECT * FROM pg_catalog.pg_class WHERE oid = family.oid OFFSET 0) p HAVING count(*) > 0)";

// This follows the statement's own start, which gives the oid as `used`.
constexpr pg::Literal lock_cost_sql = R"(
  UNION SELECT part FROM used JOIN (
    SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits UNION ALL
    SELECT r.ev_class, d.refobjid FROM pg_catalog.pg_rewrite r
    JOIN pg_catalog.pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
    JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
     AND d.refclassid = 'pg_catalog.pg_class'::regclass) parts(whole, part) ON whole = used.oid)
SELECT (SELECT count(*) FROM used), (SELECT count(*) FROM pg_catalog.pg_index WHERE indrelid IN (TABLE used)),
       current_setting('max_locks_per_transaction'),
       current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int)";

// Only SET knows all that the setting may be: "+8" is east of Greenwich there, and west everywhere else.
std::string resolve_timezone(pg::Connection& connection, const std::string& setting) {
  try {
    return pg::read(connection, Sql("SELECT pg_catalog.set_config('TimeZone', ")
                                    << Param{setting} << ", true)")
        .text(0, 0);
  } catch (const pg::Failure& failure) {
    // A zone that the server no longer knows must not stop the jobs that need none.
    if (!failure.is(pg::Cause::bad_value)) throw;
    return setting;
  }
}

std::optional<CursorKind> kind_of(std::string_view type, std::string_view category) {
  if (type == "int2" || type == "int4" || type == "int8") return CursorKind::integer;
  if (type == "numeric") return CursorKind::numeric;
  if (type == "timestamptz") return CursorKind::timestamptz;
  if (type == "timestamp") return CursorKind::timestamp;
  if (type == "date") return CursorKind::date;
  if (category == "S" || type == "uuid") return CursorKind::text;
  return std::nullopt;
}

pg::QualifiedName catalog_name(std::string_view schema, std::string_view name) {
  return {Identifier::from_catalog(schema), Identifier::from_catalog(name)};
}

// Gives the rows of the statement for each `item`, and then its `place`.
Sql for_each_sql(const Sql& listed, const Sql& statement) {
  return Sql("SELECT s.*, place FROM ") << listed << ", LATERAL (" << statement << " OFFSET 0) s";
}

// Reads the entries of some tables in one transaction.
class CatalogReader {
 public:
  explicit CatalogReader(pg::Connection& connection) : transaction_(connection, pg::Access::read) {}

  // This comes first, so that the version is older than the rest. If there is any of the tables, it gives the
  // server's setting of its time zone.
  std::optional<std::string> read_tables(std::span<const TableSpec* const> specs) {
    std::vector<std::string> quoted;
    for (const TableSpec* spec : specs) quoted.push_back(spec->name.quoted());
    const Sql table =
        Sql("SELECT c.oid, c.relkind, pg_catalog.row_security_active(c.oid), "
            "(SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = c.relnamespace) || '.' || c.relname, "
            "current_database(), ")
        << catalog_version_sql(Sql("c.oid")) << ", (SELECT " << server_timezone_sql
        << "), pg_catalog.has_table_privilege(c.oid, 'SELECT'), "
           "current_setting('server_encoding') = 'SQL_ASCII', c.relhassubclass, "
           "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()), "
        << columns_version_sql(Sql("c.oid")) << ", current_setting('lc_monetary'), " << numbering_sql
        << " FROM pg_catalog.pg_class c WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') "
           "AND c.oid = pg_catalog.to_regclass(item)";
    const pg::Rows rows = ask(for_each_sql(pg::listed(quoted, "text"), table));
    entries.resize(specs.size());
    for (int row = 0; row < rows.size(); ++row) {
      const std::int64_t place = rows.integer(row, 14) - 1;
      CatalogEntry& entry = entries[place].emplace(CatalogEntry());
      TableShape& shape = entry.shape;
      shape.oid = rows.integer(row, 0);
      shape.relkind = rows.view(row, 1)[0];
      entry.has_row_security = rows.flag(row, 2);
      shape.full_name = rows.text(row, 3);
      shape.database = rows.text(row, 4);
      shape.catalog_version = rows.text(row, 5);
      shape.has_xmin = rows.flag(row, 7);
      shape.has_unchecked_text = rows.flag(row, 8);
      shape.has_children = rows.flag(row, 9);
      shape.database_oid = rows.integer(row, 10);
      shape.columns_version = rows.text(row, 11);
      shape.lc_monetary = rows.text(row, 12);
      entry.numbering = rows.text(row, 13);
      found_.push_back(&entry);
      oids_.push_back(rows.text(row, 0));
      cursors_.push_back(specs[place]->cursor ? specs[place]->cursor->name() : "");
    }
    return rows.empty() ? std::nullopt : rows.maybe(0, 6);
  }

  void read_columns() {
    const pg::Rows rows =
        ask(Sql("WITH attributes AS MATERIALIZED (") << for_each_table(Sql(attributes_sql)) << columns_sql);
    for (int row = 0; row < rows.size(); ++row) {
      Column column{Identifier::from_catalog(rows.view(row, 0)),
                    catalog_name(rows.view(row, 1), rows.view(row, 2))};
      if (!rows.is_null(row, 5)) column.collation = catalog_name(rows.view(row, 4), rows.view(row, 5));
      column.kind = kind_of(rows.view(row, 2), rows.view(row, 3));
      column.nullable = !rows.flag(row, 6);
      column.type_modifier = static_cast<int>(rows.integer(row, 7));
      column.operator_schema.reset();
      if (!rows.is_null(row, 8)) column.operator_schema = Identifier::from_catalog(rows.view(row, 8));
      column.number = rows.integer(row, 9);
      column.has_default = rows.flag(row, 10);
      column.may_hold_money =
          column.has_type("money") || rows.view(row, 3) == "A" || rows.view(row, 3) == "C";
      column.is_enum = rows.view(row, 3) == "E";
      entry_of(rows, row).shape.all_columns.push_back(std::move(column));
    }
    for (CatalogEntry* entry : found_) entry->shape.all_columns.shrink_to_fit();
  }

  void read_definitions() {
    const auto may_have_any = [](const CatalogEntry* entry) {
      return std::ranges::any_of(entry->shape.all_columns, [](const Column& column) {
        return column.is_enum || column.may_hold_money;
      });
    };
    if (std::ranges::none_of(found_, may_have_any)) return;
    const pg::Rows rows =
        ask(for_each_table(Sql("SELECT a.attnum, definition FROM pg_catalog.pg_attribute a, "
                               "LATERAL (WITH RECURSIVE used(oid) AS (SELECT a.atttypid")
                           << inner_types_sql << definition_sql));
    for (int row = 0; row < rows.size(); ++row) {
      for (Column& column : entry_of(rows, row).shape.all_columns) {
        if (column.number == rows.integer(row, 0)) column.definition = rows.text(row, 1);
      }
    }
  }

  void read_unique_indexes() {
    const pg::Rows rows = ask(for_each_table(Sql(unique_indexes_sql)));
    for (int row = 0; row < rows.size(); ++row) {
      CatalogEntry::UniqueIndex& index = entry_of(rows, row).unique_indexes[rows.integer(row, 0)];
      index.primary = rows.flag(row, 1);
      index.covers_all_rows = rows.flag(row, 3);
      index.columns.push_back(Identifier::from_catalog(rows.view(row, 2)));
    }
  }

  void read_sequences() {
    const pg::Rows rows = ask(for_each_table(Sql(sequences_sql)));
    for (int row = 0; row < rows.size(); ++row)
      entry_of(rows, row).sequences.insert({rows.integer(row, 0), {rows.integer(row, 1), rows.text(row, 2)}});
  }

  void read_storage() {
    const pg::Rows rows = ask(for_each_table(Sql(storage_sql)));
    for (int row = 0; row < rows.size(); ++row) {
      CatalogEntry& entry = entry_of(rows, row);
      TableShape& shape = entry.shape;
      if (shape.relkind == 'v' || shape.has_children) shape.lock_cost = read_lock_cost(shape.oid);
      if (!shape.is_table()) continue;
      const bool has_citus = rows.flag(row, 6);
      shape.has_remote_rows = rows.flag(row, 0) || (has_citus && is_distributed(shape.oid));
      entry.may_refuse_xmin = rows.flag(row, 1);
      shape.is_unlogged = rows.flag(row, 2);
      shape.has_unlogged_part = rows.flag(row, 3);
      shape.files = rows.integer(row, 4);
      if (!rows.is_null(row, 5)) shape.estimated_rows = rows.integer(row, 5);
    }
  }

  void read_cursors() {
    bool may_lack_index = false;
    for (auto name = cursors_.begin(); CatalogEntry * entry : found_) {
      TableShape& shape = entry->shape;
      const Column* cursor = find_column(shape.all_columns, *name++);
      if (cursor == nullptr || !cursor->kind) continue;
      shape.cursor = *cursor;
      entry->choose_sequence(*cursor);
      for (const auto& [oid, index] : entry->unique_indexes)
        shape.cursor_is_unique |= index.covers_all_rows && index.columns == std::vector{cursor->name};
      may_lack_index |= shape.lacks_cursor_index = shape.is_stored() && !shape.cursor_is_unique;
    }
    if (!may_lack_index) return;
    const pg::Rows rows = ask(for_each_table(Sql(index_beginning_with_sql)
                                             << "(" << pg::array_of(cursors_) << "::name[])[place] LIMIT 1"));
    for (int row = 0; row < rows.size(); ++row) entry_of(rows, row).shape.lacks_cursor_index = false;
  }

  void commit() { transaction_.commit(); }

  std::vector<std::optional<CatalogEntry>> entries;

 private:
  // Planning these statements takes far longer than running them.
  pg::Rows ask(const Sql& statement) { return transaction_.query(Sql::kept(statement)); }
  Sql for_each_table(const Sql& statement) const { return for_each_sql(pg::listed(oids_, "oid"), statement); }
  CatalogEntry& entry_of(const pg::Rows& rows, int row) const {
    return *found_[rows.integer(row, rows.width() - 1) - 1];
  }

  bool is_distributed(std::int64_t oid) {
    return !transaction_
                .query(Sql("SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid::oid = ")
                       << pg::number(oid))
                .empty();
  }

  LockCost read_lock_cost(std::int64_t oid) {
    const pg::Rows rows =
        ask(Sql("WITH RECURSIVE used(oid) AS (SELECT ") << pg::number(oid) << "::oid" << lock_cost_sql);
    return {.tables = rows.integer(0, 0),
            .locks = rows.integer(0, 0) + rows.integer(0, 1),
            .per_session = rows.integer(0, 2),
            .capacity = rows.integer(0, 2) * rows.integer(0, 3)};
  }

  pg::Transaction transaction_;
  std::vector<CatalogEntry*> found_;
  std::vector<std::string> oids_;  // These two are of those.
  std::vector<std::string> cursors_;
};

}  // namespace

void CatalogEntry::choose_sequence(const Column& column) {
  const auto sequence = sequences.find(column.number);
  if (sequence == sequences.end()) return;
  shape.sequence = sequence->second.oid;
  shape.sequence_start = sequence->second.start;
}

std::vector<std::optional<CatalogEntry>> read_catalog(pg::Connection& connection,
                                                      std::span<const TableSpec* const> specs) {
  CatalogReader reader(connection);
  const std::optional<std::string> setting = reader.read_tables(specs);
  if (!setting) return std::move(reader.entries);
  reader.read_columns();
  reader.read_definitions();
  reader.read_unique_indexes();
  reader.read_sequences();
  reader.read_storage();
  reader.read_cursors();
  reader.commit();
  std::string server_zone;
  for (std::size_t place = 0; place < specs.size(); ++place) {
    if (!reader.entries[place]) continue;
    TableShape& shape = reader.entries[place]->shape;
    const std::string& own_zone = specs[place]->timezone;
    if (own_zone.empty() && server_zone.empty()) server_zone = resolve_timezone(connection, *setting);
    shape.timezone = own_zone.empty() ? server_zone : own_zone;
    shape.database_setting = connection.database().name;
    shape.has_xmin &= shape.is_stored();
  }
  return std::move(reader.entries);
}

std::string server_timezone(pg::Connection& connection) {
  return resolve_timezone(connection, pg::read(connection, Sql("SELECT ") << server_timezone_sql).text(0, 0));
}

std::vector<std::string> numberings_of(pg::Connection& connection, std::span<const TableSpec> tables) {
  std::vector<std::string> oids;
  for (const TableSpec& table : tables) oids.push_back(std::to_string(table.listed_oid));
  const pg::Rows rows = pg::read(
      connection,
      for_each_sql(pg::listed(oids, "oid"),
                   Sql("SELECT ") << numbering_sql << " FROM pg_catalog.pg_class c WHERE c.oid = item"));
  std::vector<std::string> numberings(tables.size());
  for (int row = 0; row < rows.size(); ++row) numberings[rows.integer(row, 1) - 1] = rows.text(row, 0);
  return numberings;
}

// Any change to a catalog row gives it a new xmin.
Sql columns_version_sql(const Sql& oid, const TableShape* known) {
  Sql version(
      "(SELECT concat_ws(' ', min(attrelid::int8), sum(xmin::text::int8), current_setting('lc_monetary')");
  if (known == nullptr || known->has_definitions()) {
    version << ", (WITH RECURSIVE used(oid) AS (SELECT atttypid FROM pg_catalog.pg_attribute "
               "WHERE atttypid >= 16384 AND attrelid = "
            << oid << inner_types_sql << definitions_version_sql << ")";
  }
  return version << ") FROM pg_catalog.pg_attribute WHERE attrelid = " << oid << ")";
}

// Citus adds a trigger to a table that it distributes. The
// search for a foreign part starts at the foreign tables, since there are seldom any, and often many
// partitions.
Sql catalog_version_sql(const Sql& oid, const TableShape* known) {
  Sql has_foreign_part("v.relhassubclass");
  if (known == nullptr || known->has_children) {
    has_foreign_part
        << " AND v.oid IN (WITH RECURSIVE above(oid) AS ("
           "SELECT ftrelid FROM pg_catalog.pg_foreign_table UNION "
           "SELECT inhparent FROM pg_catalog.pg_inherits, above WHERE inhrelid = above.oid) TABLE above)";
  }
  return Sql("(SELECT concat_ws(' ', v.oid, v.xmin, pg_catalog.row_security_active(v.oid), ")
         << columns_version_sql(Sql("v.oid"), known)
         << ", (SELECT sum(xmin::text::int8) FROM pg_catalog.pg_attrdef WHERE adrelid = v.oid), "
            "(SELECT sum(xmin::text::int8) FROM pg_catalog.pg_index WHERE indrelid = v.oid), "
            "(SELECT count(*) FROM pg_catalog.pg_trigger WHERE tgrelid = v.oid), "
         << has_foreign_part << ") FROM pg_catalog.pg_class v WHERE v.oid = " << oid << ")";
}

}  // namespace rowcall
