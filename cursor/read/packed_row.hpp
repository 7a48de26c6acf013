#pragma once

#include "core/text_writer.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Spares the server the work of row_to_json: it only joins the values' texts, and the agent makes the JSON.
// Invariant: for a row that is_intact(), write_json() appends exactly the bytes that row_to_json would have.
//
// A packed row begins with a negative number for each group of 60 columns, whose low bits tell which are
// NULL. The other columns' texts follow. The byte 1 stands between all of these.
class PackedRow {
 public:
  // The columns in `printed` are taken as text from the column text_name().
  PackedRow(const std::vector<Column>& columns, const std::vector<Column>& printed);

  // Whether the server takes long over this column's text, and a cast to text gives the same.
  static bool is_worth_printing_once(const Column& column);
  static pg::Identifier text_name(const Column& column);

  // Gives the packed form of the row `s`. It holds only while the columns have the types that were given, and
  // while casts_are_usual_sql() does.
  const pg::Sql& sql() const { return sql_; }
  static pg::Sql casts_are_usual_sql();
  // False if most columns are of types that only the server can write, or there are over 1,200.
  bool saves_work() const { return saves_work_; }
  // The JSON of a row is about this much longer than its packed form.
  std::size_t added_bytes() const { return added_bytes_; }

  static bool is_packed(std::string_view text) { return text.starts_with('-'); }
  // False if a value holds the byte that stands between values.
  bool is_intact(std::string_view packed) const;
  void write_json(std::string_view packed, std::string& text) const;

 private:
  enum class Form { number, boolean, string, timestamp, timestamptz, json, label, left_to_server };
  struct Field {
    std::string key;  // With the brace or comma before it, and the colon.
    Form form;        // For an array, that of its elements.
    bool is_array = false;
  };

  // The flag is that of an array.
  static std::pair<Form, bool> form_of(const Column& column);
  static Form form_of(std::string_view built_in);
  static void write_value(TextWriter& json, Form form, std::string_view text);
  static void write_array(TextWriter& json, Form form, std::string_view text);

  std::vector<Field> fields_;
  pg::Sql sql_;
  bool saves_work_ = false;
  std::size_t added_bytes_ = 0;
};

}  // namespace rowcall
