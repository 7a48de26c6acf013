#include "cursor/catalog/table_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/pg/name_hints.hpp"
#include "core/text.hpp"
#include "cursor/catalog/catalog_entry.hpp"
#include "cursor/catalog/follow_columns.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Param;
using pg::Sql;

// The loop guard describes a table in the middle of a write to it, so this must not queue for a lock.
// Any doubt counts as no refusal: a poll that fails has the table described again.
bool refuses_xmin(pg::Connection& connection, const TableSpec& spec) {
  try {
    pg::Transaction transaction(connection, pg::Access::read_filtered);
    transaction.query(Sql("SET LOCAL lock_timeout = '200ms'"));
    transaction.query(Sql("SELECT xmin FROM ") << spec.name << " LIMIT 0");
    transaction.commit();
    return false;
  } catch (const pg::Failure& failure) {
    if (failure.kind() != pg::Failure::Kind::refused) throw;
    using enum pg::Cause;
    return failure.is(unsupported, bad_column_reference, missing_column, internal);
  }
}

bool differ_only_in_digits(std::string one, std::string other) {
  for (std::string* name : {&one, &other}) std::erase_if(*name, [](char c) { return c >= '0' && c <= '9'; });
  return one == other;
}

MissingTable missing_table(pg::Connection& connection, const pg::QualifiedName& name) {
  const auto rows = pg::read(
      connection, Sql("SELECT n.nspname, c.relname, pg_catalog.pg_table_is_visible(c.oid), "
                      "pg_catalog.has_schema_privilege(n.oid, 'USAGE') "
                      "FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
                      "WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') "
                      "AND n.nspname NOT IN ('pg_catalog', 'information_schema') ORDER BY c.relname <> ")
                      << Param{name.name.name()} << " LIMIT 5000");
  bool may_be_hidden = false;
  std::vector<pg::QualifiedName> known;
  std::vector<pg::QualifiedName> namesakes;
  for (int row = 0; row < rows.size(); ++row) {
    pg::QualifiedName table{Identifier::from_catalog(rows.view(row, 0)),
                            Identifier::from_catalog(rows.view(row, 1))};
    may_be_hidden |= !name.schema && table.name == name.name && !rows.flag(row, 3);
    // The quotes may have been put around both the schema and the name.
    if (table.name == name.name || rows.text(row, 0) + '.' + table.name.name() == name.name.name())
      namesakes.push_back(table);
    if (name.schema ? folded(rows.view(row, 0)) != folded(name.schema->name()) : !rows.flag(row, 2)) continue;
    if (!name.schema) table.schema.reset();
    known.push_back(std::move(table));
  }
  // Where schemas hold the same tables, as those of tenants do, another one's is no typing error.
  const bool is_misplaced =
      namesakes.size() == 1 &&
      !(name.schema && differ_only_in_digits(name.schema->name(), namesakes[0].schema.value().name()));
  MissingTable missing(fmt::format("there is no table {}", name.text()),
                       is_misplaced ? fmt::format("did you mean {}?", pg::as_toml_string(namesakes[0].text()))
                                    : pg::did_you_mean_table(name, known));
  missing.may_be_hidden = may_be_hidden;
  return missing;
}

const Column& column_named(const TableShape& shape, const TableSpec& spec, const Identifier& name) {
  if (const Column* column = find_column(shape.columns, name.name())) return *column;
  if (find_column(shape.all_columns, name.name()) != nullptr) {
    throw Error(fmt::format("the column {} of {} is in exclude_columns under a former name", name.quoted(),
                            spec.name.text()),
                "take that name out of exclude_columns, or do without the column");
  }
  throw Error(fmt::format("{} has no column {}", spec.name.text(), name.quoted()),
              pg::did_you_mean_column(name.name(), names_of(shape.all_columns)));
}

void choose_columns(TableShape& shape, const TableSpec& spec,
                    const std::map<std::int64_t, CatalogEntry::UniqueIndex>& indexes) {
  if (spec.cursor) {
    shape.cursor = column_named(shape, spec, *spec.cursor);
    if (!shape.cursor->kind) {
      throw Error(fmt::format("the cursor \"{}\" of {} has type {}", spec.cursor->name(), spec.name.text(),
                              shape.cursor->type.name.name()),
                  "a cursor is a rising integer, numeric, timestamp, date or text column");
    }
  }
  std::vector<Identifier> key = spec.key;
  for (const auto& [oid, index] : indexes) {
    if (key.empty() && index.primary) key = index.columns;
  }
  for (const auto& name : key) {
    if (spec.excludes(name.name())) {
      throw Error(fmt::format("exclude_columns names {}, which is part of the key of {}", name.quoted(),
                              spec.name.text()),
                  "the key is always read; take the column out of exclude_columns, or name another in key");
    }
    shape.key.push_back(column_named(shape, spec, name));
  }

  const auto among = [](const std::vector<Identifier>& names, const Identifier& name) {
    return std::ranges::find(names, name) != names.end();
  };
  for (const auto& [oid, index] : indexes) {
    if (!index.covers_all_rows) continue;
    shape.key_is_unique |= std::ranges::all_of(index.columns, [&](auto& name) { return among(key, name); });
  }
  for (const auto& name : spec.columns) column_named(shape, spec, name);
  std::erase_if(shape.columns, [&](const Column& column) {
    return !spec.columns.empty() && !among(spec.columns, column.name) && !among(key, column.name) &&
           column.name != spec.cursor;
  });
  shape.columns.shrink_to_fit();
}

}  // namespace

bool TableShape::has_definitions() const {
  return std::ranges::any_of(all_columns, [](const Column& column) { return !column.definition.empty(); });
}

const Column* find_column(const std::vector<Column>& columns, std::string_view name) {
  const auto found = std::ranges::find_if(columns, [&](auto& column) { return column.name.name() == name; });
  return found == columns.end() ? nullptr : &*found;
}

std::vector<std::string> names_of(const std::vector<Column>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const Column& column : columns) names.push_back(column.name.name());
  return names;
}

std::vector<Column> cursor_then_key(const TableShape& shape) {
  std::vector<Column> order = shape.key;
  if (!shape.cursor) return order;
  std::erase_if(order, [&](const Column& column) { return column.name == shape.cursor->name; });
  order.insert(order.begin(), *shape.cursor);
  return order;
}

std::string type_of(const Column& column) {
  // To widen an integer or a varchar changes neither the order nor the JSON.
  std::string type = column.kind == CursorKind::integer ? "integer"
                     : column.has_type("varchar")       ? "text"
                                                        : column.type.name.name();
  // JSON shows the padding of a char(n), which its fingerprint leaves out. Another precision rounds the
  // values.
  const bool is_rounded = column.kind == CursorKind::numeric || (column.kind && is_clock(*column.kind));
  if (column.has_type("bpchar") || is_rounded) type += fmt::format("({})", column.type_modifier);
  if (column.collation) type += " " + column.collation->name.name();
  return type;
}

std::vector<std::string> types_of(const std::vector<Column>& columns) {
  std::vector<std::string> types(columns.size());
  std::ranges::transform(columns, types.begin(), type_of);
  return types;
}

Origin origin_of(const TableSpec& spec, const TableShape& shape) {
  return {spec.name.text(), names_of(shape.key), spec.cursor ? spec.cursor->name() : ""};
}

TableShape describe_table(pg::Connection& connection, const TableSpec& spec, const ColumnHistory* history) {
  const ColumnHistory known = history != nullptr ? *history
                              : spec.recall      ? spec.recall(spec.name.text()).columns
                                                 : ColumnHistory();
  std::optional<CatalogEntry> entry = std::move(read_catalog(connection, std::array{&spec})[0]);
  // A table that a pattern has found was not misspelt.
  if (!entry && spec.is_match) throw MissingTable(fmt::format("there is no table {}", spec.name.text()));
  if (!entry) throw missing_table(connection, spec.name);
  return describe_table(connection, spec, known, std::move(*entry));
}

TableShape describe_table(pg::Connection& connection, const TableSpec& spec, const ColumnHistory& history,
                          CatalogEntry entry) {
  if (entry.has_row_security && spec.captures) {
    throw Error(
        fmt::format("a trigger would log rows of {} that a policy hides from this role", spec.name.text()),
        "give the role BYPASSRLS, or poll the table");
  }
  if (entry.has_row_security && !spec.allow_row_security) {
    throw Error(fmt::format("row-level security may hide rows of {} from this role", spec.name.text()),
                "give the role BYPASSRLS, or set allow_row_security = true to watch only the rows it sees");
  }

  TableShape& shape = entry.shape;
  const auto followed = follow_columns(shape, spec, history, std::move(entry.numbering));
  choose_columns(shape, spec, entry.unique_indexes);
  followed->note_read(names_of(shape.columns));
  shape.history = followed;
  if (!shape.cursor && !shape.key.empty()) entry.choose_sequence(shape.key[0]);
  if (shape.has_xmin && entry.may_refuse_xmin) shape.has_xmin = !refuses_xmin(connection, spec);

  if ((spec.keeps_copy || spec.rechecks) && shape.key.empty()) {
    throw Error(fmt::format("{} has no primary key, so {}", spec.name.text(),
                            spec.keeps_copy ? "its updates and deletes cannot be told apart"
                                            : "`recheck` cannot read a row again"),
                or_exclude(spec, "name the columns that identify a row, as in key = [\"id\"]"));
  }
  return std::move(shape);
}

}  // namespace rowcall
