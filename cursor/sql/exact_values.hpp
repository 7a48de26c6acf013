#pragma once

#include <string_view>

#include "cursor/catalog/table_shape.hpp"

// A row's JSON loses some values: JSON's own null looks like NULL, an array forgets where it starts, and a
// type's cast to json may round or leave out what it likes. For a job that `reads_exact_values`, the server's
// text of each such value follows the row's content. See Event::exact.
namespace rowcall {

// Whether a column that is read has a type with such values.
bool may_lose_values(const TableShape& shape);

// `content` gives a text for the row `s`.
pg::Sql with_exact_values_sql(const TableSpec& spec, const TableShape& shape, const pg::Sql& content);

// Takes the place of that for a row of which the server cannot make JSON, since a type's cast to json refuses
// a value. This content has the text of each value whose type is not built in, which is all that a mirror
// needs.
pg::Sql text_form_sql(const TableShape& shape);
// Whether these are the exact values of such a row. No other sink may get it.
bool is_text_form(std::string_view exact);

struct ContentParts {
  std::string_view content;
  std::string_view exact;
};

ContentParts split_exact_values(const TableSpec& spec, std::string_view both);

}  // namespace rowcall
