#include "core/pg/sql.hpp"

#include <utility>

namespace rowcall::pg {

Sql& Sql::operator<<(Literal literal) {
  pieces_.back() += literal.text;
  return *this;
}

Sql& Sql::operator<<(const Identifier& name) {
  pieces_.back() += name.quoted();
  return *this;
}

Sql& Sql::operator<<(const QualifiedName& name) {
  pieces_.back() += name.quoted();
  return *this;
}

Sql& Sql::operator<<(Param param) {
  params_.push_back(std::move(param.value));
  pieces_.emplace_back();
  return *this;
}

Sql& Sql::operator<<(Configured configured) {
  pieces_.back() += configured.text;
  return *this;
}

Sql& Sql::operator<<(const Sql& part) {
  if (&part == this) return *this << Sql(part);
  pieces_.back() += part.pieces_.front();
  pieces_.insert(pieces_.end(), part.pieces_.begin() + 1, part.pieces_.end());
  params_.insert(params_.end(), part.params_.begin(), part.params_.end());
  return *this;
}

bool Sql::empty() const {
  return params_.empty() && pieces_.front().empty();
}

std::string Sql::text() const {
  std::string result = pieces_.front();
  for (std::size_t number = 1; number < pieces_.size(); ++number) {
    result.append("$").append(std::to_string(number)).append(pieces_[number]);
  }
  return result;
}

}  // namespace rowcall::pg
