#include "sinks/sql/copy_text.hpp"

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall::sql {
namespace {

constexpr std::size_t bytes_per_piece = std::size_t{32} << 10;

void append_for_copy(std::string& out, std::string_view text) {
  for (const char c : text) {
    const std::size_t escape = std::string_view("\\\t\n\r").find(c);
    if (escape != std::string_view::npos) out += '\\';
    out += escape != std::string_view::npos ? "\\tnr"[escape] : c;
  }
}

// False if it holds an object.
bool append_array_literal(std::string& out, std::string_view array) {
  out += '{';
  for (std::string_view items = array.substr(1), item; !(item = take_json_item(items)).empty();) {
    if (out.back() != '{') out += ',';
    if (item.starts_with('"')) {
      append_quoted_element(out, Json::parse(item).as_string());
    } else if (item.starts_with('[') || item.starts_with('{')) {
      if (item.starts_with('{') || !append_array_literal(out, item)) return false;
    } else {
      out += item;
    }
  }
  out += '}';
  return true;
}

bool append_field(std::string& out, std::string_view value, const TargetColumn& column) {
  if (value.starts_with('"')) {
    // COPY reads all other escapes as JSON does.
    if (value.find("\\u") == std::string_view::npos) {
      out.append(value, 1, value.size() - 2);
    } else {
      append_for_copy(out, Json::parse(value).as_string());
    }
  } else if (value.starts_with('[') || value.starts_with('{')) {
    std::string literal;
    if (!column.is_array || value.starts_with('{') || !append_array_literal(literal, value)) return false;
    append_for_copy(out, literal);
  } else {
    out += value == "null" ? "\\N" : value;
  }
  return true;
}

}  // namespace

CopyText::CopyText(const MirrorStatements& statements, MirrorRows rows)
    : target_(statements.target()), rows_(rows) {
  std::vector<bool> lacks = rows.front()->has_column;
  std::string buffer;
  std::string_view members = std::string_view(rows.front()->record).substr(1);
  for (JsonMember member; !(member = take_json_member(members)).name.empty();) {
    const std::size_t place = statements.place_of(member.name_text(buffer)).value();
    fields_.push_back({member.name, &target_.columns[place]});
    lacks[place] = false;
  }
  for (std::size_t place = 0; place < lacks.size(); ++place) {
    if (lacks[place]) cleared_.push_back(&target_.columns[place]);
  }
}

pg::Sql CopyText::statement() const {
  pg::Sql names;
  for (const Field& field : fields_) add_to_list(names, ", ", pg::Sql() << field.column->name);
  for (const TargetColumn* column : cleared_) names << ", " << column->name;
  return pg::Sql("COPY ") << target_.name << " (" << names << ") FROM STDIN";
}

bool CopyText::append_row(const MirrorRow& row) try {
  std::string_view members = std::string_view(row.record).substr(1);
  for (const Field& field : fields_) {
    if (!members.starts_with(field.name)) return false;
    members.remove_prefix(field.name.size() + 1);
    if (!append_field(piece_, take_json_item(members), *field.column)) return false;
    piece_ += '\t';
  }
  for (std::size_t left = cleared_.size(); left > 0; --left) piece_ += "\\N\t";
  piece_.back() = '\n';
  return members.empty();
} catch (const Error&) {
  return false;
}

std::string_view CopyText::next_piece() {
  piece_.clear();
  for (; !rows_.empty() && piece_.size() < bytes_per_piece; rows_ = rows_.subspan(1)) {
    if (!append_row(*rows_.front())) return {};
  }
  return piece_;
}

}  // namespace rowcall::sql
