#include <fmt/core.h>

#include <algorithm>

#include "sinks/registry.hpp"
#include "sinks/sender.hpp"
#include "sinks/sql/mirror_sink.hpp"
#include "sinks/sql/statement.hpp"
#include "sinks/writing/receipts.hpp"
#include "sinks/writing/writer.hpp"

namespace rowcall {
namespace {

using writing::Destination;

constexpr std::size_t events_per_try = 250;

struct Entry {
  sql::Statement statement;
  std::vector<Expression> values;
  std::optional<Expression> when;
  Place place;
};

// A message has, for each entry, a field that is null if it is not to run, and otherwise its values next.
std::vector<pg::Sql> statements_of(const std::vector<Entry>& entries, const Message& message) {
  std::vector<pg::Sql> statements;
  std::size_t next = 0;
  for (const auto& entry : entries) {
    if (!message.fields[next++]) continue;
    statements.push_back(entry.statement.bind(std::span(message.fields).subspan(next, entry.values.size())));
    next += entry.values.size();
  }
  return statements;
}

class SqlSender final : public Sender {
 public:
  SqlSender(const Destination& destination, const std::vector<Entry>& entries, SinkHost& host)
      : destination_(destination),
        entries_(entries),
        writer_(destination, host),
        notifies_(std::ranges::any_of(entries, &sql::Statement::notifies, &Entry::statement)) {}

  std::vector<Outcome> send(std::span<const Message> messages) override {
    std::vector<writing::Write> writes;
    std::vector<std::string> answers(messages.size(), "[]");
    for (const auto& message : messages) {
      writes.push_back({message.event, destination_.sink, statements_of(entries_, message),
                        message.wants_answer ? &answers[writes.size()] : nullptr});
    }
    // Equal notifications of one transaction would be folded into one.
    std::vector<Outcome> outcomes(notifies_ ? 0 : writer_.apply_together(writes));
    writing::HoldPolicy policy(destination_);
    for (const auto& write : std::span(writes).subspan(outcomes.size())) {
      auto outcome = policy.holds(*write.cause);
      if (!outcome) policy.note(*write.cause, outcome.emplace(writer_.apply(write)));
      outcomes.push_back(std::move(*outcome));
    }
    for (std::size_t at = 0; at < outcomes.size(); ++at) {
      if (messages[at].wants_answer && outcomes[at].kind == Outcome::Kind::delivered)
        outcomes[at].answer = std::move(answers[at]);
    }
    writer_.prune_receipts_if_due(outcomes);
    return outcomes;
  }

 private:
  const Destination& destination_;
  const std::vector<Entry>& entries_;
  writing::Writer writer_;
  bool notifies_;
};

class SqlSink final : public Sink {
 public:
  SqlSink(Destination destination, std::vector<Entry> entries)
      : destination_(std::move(destination)), entries_(std::move(entries)) {}

  Traits traits() const override { return {events_per_try}; }
  const pg::Database* writes_to() const override { return &destination_.database; }

  void render(Scope& scope, Message& message) const override {
    for (const auto& entry : entries_) {
      auto& runs = message.fields.emplace_back();
      if (entry.when && !entry.when->holds(scope)) continue;
      runs.emplace();
      for (const auto& expression : entry.values) message.fields.push_back(expression.text(scope));
    }
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(destination_.concurrency,
                      [this, &host] { return std::make_unique<SqlSender>(destination_, entries_, host); });
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    std::string text;
    for (const auto& statement : statements_of(entries_, message)) {
      text += statement.text();
      if (!text.ends_with('\n')) text += '\n';
      int number = 0;
      for (const auto& value : statement.params()) {
        text += fmt::format("  ${} = {}\n", ++number, value ? Json(*value).dump() : "NULL");
      }
    }
    return text.empty() ? "no statement applies\n" : text;
  }

  std::vector<Problem> check() const override {
    return destination_.check([this](pg::Connection& connection, std::vector<Problem>& problems) {
      for (const auto& entry : entries_) {
        // Later statements may depend on what this one does.
        if (!entry.statement.is_plannable()) return;
        const std::vector<std::optional<std::string>> nulls(entry.values.size());
        const auto failure = writing::planning_failure(connection, entry.statement.bind(nulls));
        if (!failure) continue;
        const bool untyped = failure->is(pg::Cause::untyped_parameter);
        std::string hint = untyped ? "give the value a type, as in {{ name }}::text" : failure->hint();
        if (failure->is(pg::Cause::no_right))
          hint = fmt::format("grant the role of database \"{}\" what this statement needs",
                             destination_.database.name);
        problems.push_back(destination_.problem(entry.place, failure->reveal(), hint));
      }
    });
  }

  std::vector<Problem> check_use(const SinkUse& use) const override {
    if (!use.wants_answer || !destination_.receipts) return {};
    try {
      pg::Connection connection(destination_.database);
      const auto error = writing::check_saved_answers(connection, *destination_.receipts);
      if (!error) return {};
      return {destination_.problem(destination_.place, error->what(), error->hint())};
    } catch (const pg::Failure&) {
      return {};  // check() tells of a database that is not there.
    }
  }

 private:
  Destination destination_;
  std::vector<Entry> entries_;
};

void read_entry(Section& section, const Setting& setting, std::vector<Entry>& entries) {
  std::optional<Template> text;
  std::optional<Expression> when;
  if (setting.type != Setting::Type::table) {
    text = section.code_template(setting);
  } else if (auto nested = section.nested(setting)) {
    if (nested->require("sql")) text = nested->code_template(*nested->get("sql"));
    when = nested->expression("when");
    nested->refuse_unknown_keys();
  }
  if (!text) return;
  try {
    entries.push_back({sql::Statement(text->literals()), text->holes(), std::move(when), setting.place});
  } catch (const Error& error) {
    section.error(setting, error.what(), error.hint());
  }
}

std::unique_ptr<Sink> parse_sql_sink(const SinkInput& input) {
  auto& section = input.section;
  auto destination = Destination::parse(input);
  std::vector<Entry> entries;
  if (const Setting* mirror = section.get("mirror")) {
    if (section.has("statements")) section.error("statements", "give either statements or mirror");
    if (section.has("receipts")) {
      section.error("receipts", "receipts has no effect with mirror", "writing a row twice changes nothing");
    }
    if (auto name = section.parsed("mirror", sql::MirrorName::parse))
      return sql::mirror_sink(std::move(destination), std::move(*name), mirror->place);
  } else if (section.require("statements",
                             R"hint(for example, statements = ["INSERT INTO log VALUES ({{ id }})"]; )hint"
                             R"(or mirror = "schema.table" to keep a copy)")) {
    const Setting& list = *section.get("statements");
    if (list.items().empty()) section.error(list, "statements is empty");
    for (const auto& setting : list.items()) read_entry(section, setting, entries);
  }
  return std::make_unique<SqlSink>(std::move(destination), std::move(entries));
}

// clang-format off
SettingKeys sql_keys() {
  using namespace forms;
  const SettingForm statement = either({text(), table({
      {"sql", text(), "The statement.", required},
      {"when", text(), "A JSONata condition for this statement alone."}})});
  return writing::writing_keys({
      {"statements", one_or_more(statement), "SQL that is applied together or not at all."},
      {"mirror", text(), "Or the tables to [keep in step](mirrors.md) with the job's."}});
}
// clang-format on

}  // namespace

SinkType sql_sink_type() {
  return {.parse = parse_sql_sink, .keys = sql_keys(), .format = std::nullopt, .gives_answer = true};
}

}  // namespace rowcall
