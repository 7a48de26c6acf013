#include "agent/config/related_query.hpp"

#include <fmt/core.h>

namespace rowcall {
namespace {

constexpr std::size_t most_related_queries = 20;
constexpr std::size_t most_values_per_query = 100;

RelatedQuery query_of(const Setting& setting, const Template& text) {
  if (!is_var_name(setting.key))
    throw Error("this cannot name a query", "use letters, digits and _, and start with a letter");
  if (text.holes().size() > most_values_per_query)
    throw Error(fmt::format("a query may have {} values at most", most_values_per_query));
  return {setting.key, sql::Statement::subquery(text.literals()), text.holes(), setting.place};
}

}  // namespace

std::vector<RelatedQuery> read_related_queries(Section& job) {
  std::vector<RelatedQuery> queries;
  const Setting* table = job.get("related");
  if (table == nullptr) return queries;
  if (table->type != Setting::Type::table || table->children.empty()) {
    job.error(*table, "related must give each query a name",
              R"(write related.lines = "SELECT * FROM order_lines WHERE order_id = {{ id }}")");
    return queries;
  }
  if (table->children.size() > most_related_queries)
    job.error(*table, fmt::format("related may have {} queries at most", most_related_queries));
  for (const Setting& setting : table->children) {
    const std::optional<Template> text = job.code_template(setting);
    if (!text) continue;
    try {
      queries.push_back(query_of(setting, *text));
    } catch (const Error& error) {
      job.error(setting, fmt::format("related.{}: {}", setting.key, error.what()), error.hint());
    }
  }
  return queries;
}

}  // namespace rowcall
