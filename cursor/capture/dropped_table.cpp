#include "cursor/capture/dropped_table.hpp"

#include "cursor/capture/logged_columns.hpp"

namespace rowcall::capture {

void remember_columns(const TableSpec& spec, const TableShape& shape, CaptureProgress& progress) {
  const std::vector<Column> of_where = columns_of_where(spec, shape);
  progress.key = names_of(shape.key);
  progress.columns.clear();
  for (const std::string& name : logged_columns(spec, shape)) {
    LoggedColumn& logged =
        progress.columns.emplace_back(LoggedColumn{name, find_column(shape.columns, name) != nullptr});
    if (find_column(of_where, name) == nullptr && find_column(shape.key, name) == nullptr) continue;
    const Column& column = *find_column(shape.all_columns, name);
    logged.type = column.type.quoted();
    if (column.collation) logged.collation = column.collation->quoted();
    logged.is_integer = column.kind == CursorKind::integer;
  }
}

TableShape shape_of_dropped(const TableSpec& spec, const ColumnHistory& history,
                            const CaptureProgress& progress) {
  TableShape shape{.relkind = 'p',
                   .full_name = history.last_seen.table,
                   .history = std::make_shared<const ColumnHistory>(history),
                   .excluded = spec.excluded_columns,
                   // The entries may be of partitions, which have their columns in any order.
                   .has_children = true,
                   .key_is_unique = true};
  for (const LoggedColumn& logged : progress.columns) {
    if (spec.excludes(logged.name)) continue;
    Column& column = shape.all_columns.emplace_back(
        Column{pg::Identifier::from_catalog(logged.name),
               pg::QualifiedName::parse(logged.type.empty() ? "text" : logged.type)});
    if (!logged.collation.empty()) column.collation = pg::QualifiedName::parse(logged.collation);
    if (logged.is_integer) column.kind = CursorKind::integer;
    if (logged.is_read) shape.columns.push_back(column);
  }
  for (const std::string& name : progress.key) {
    if (const Column* column = find_column(shape.all_columns, name)) shape.key.push_back(*column);
  }
  return shape;
}

}  // namespace rowcall::capture
