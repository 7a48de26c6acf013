#include "cursor/capture/log_name.hpp"

#include <fmt/core.h>

namespace rowcall::capture {
namespace {

// FNV-1a, since these names outlast a release.
std::string short_hash(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619U;
  return fmt::format("{:08x}", hash);
}

}  // namespace

std::string LogName::prefix_of(const std::string& job) {
  constexpr std::size_t most_letters = 14;
  std::string prefix;
  for (const char letter : job.substr(0, most_letters))
    prefix +=
        std::isalnum(static_cast<unsigned char>(letter)) != 0 ? static_cast<char>(std::tolower(letter)) : '_';
  if (prefix.empty() || std::isdigit(prefix[0]) != 0) prefix.insert(0, "_");
  return prefix + '_' + short_hash(job) + '_';
}

std::string LogName::prefix_of(const std::string& job, const TableShape& shape) {
  return prefix_of(job) + short_hash(shape.full_name) + '_';
}

// A table that takes another's name gets another log, since the first one keeps its triggers.
LogName LogName::for_new(const std::string& job, const TableShape& shape) {
  return {prefix_of(job, shape) + std::to_string(shape.oid)};
}

std::optional<LogName> LogName::find(pg::Connection& connection, const std::string& job,
                                     const TableShape& shape) {
  const pg::Rows found = pg::read(
      connection, pg::Sql("SELECT substr(tgname, 9) FROM pg_catalog.pg_trigger WHERE tgrelid = ")
                      << pg::number(shape.oid) << " AND tgparentid = 0 AND tgname ~ "
                      << pg::Param{"^rowcall_" + prefix_of(job) + "[0-9a-f]+_[0-9]+$"} << " ORDER BY oid");
  return found.empty() ? std::nullopt : std::optional(LogName{found.text(0, 0)});
}

std::multimap<std::string, LogName> LogName::left_over(pg::Connection& connection, const std::string& job,
                                                       const std::set<std::string>& read_logs,
                                                       bool without_trigger) {
  const pg::Rows found = pg::read(
      connection, pg::Sql("SELECT relname, pg_catalog.obj_description(oid, 'pg_class') FROM "
                          "pg_catalog.pg_class WHERE relkind = 'v' AND relnamespace = "
                          "pg_catalog.to_regnamespace('rowcall_capture') AND has_table_privilege(oid, "
                          "'SELECT') AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgname = "
                          "'rowcall_' || relname AND ")
                      << (without_trigger ? pg::Literal("true") : pg::Literal("false"))
                      << ") AND starts_with(relname, " << pg::Param{prefix_of(job)} << ") ORDER BY 1");
  std::multimap<std::string, LogName> logs;
  for (int row = 0; row < found.size(); ++row) {
    LogName log{found.text(row, 0)};
    if (!read_logs.contains(log.name) &&
        !pg::read(connection, pg::Sql("SELECT 1 FROM ") << log.object() << " WHERE position > 0 LIMIT 1")
             .empty())
      logs.emplace(found.text(row, 1), std::move(log));
  }
  return logs;
}

pg::QualifiedName LogName::object(std::string_view suffix) const {
  return {pg::Identifier::from_catalog("rowcall_capture"),
          pg::Identifier::from_catalog(name + std::string(suffix))};
}

std::string name_of_job(const TableSpec& spec) {
  const std::string saved = spec.recall ? spec.recall(spec.name.text()).captured_as : "";
  return saved.empty() ? spec.job : saved;
}

}  // namespace rowcall::capture
