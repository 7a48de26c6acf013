#include <fmt/core.h>

#include "core/settings/text_file.hpp"
#include "sinks/lua/broken_rules.hpp"
#include "sinks/lua/lua_sender.hpp"
#include "sinks/lua/outline.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr std::size_t events_per_try = 1000;

class LuaSink final : public Sink {
 public:
  explicit LuaSink(lua::Settings settings) : settings_(std::move(settings)) {}

  Traits traits() const override {
    return {.events_per_try = events_per_try, .has_rules_table = table() != nullptr};
  }
  const pg::Database* writes_to() const override { return &settings_.destination.database; }
  const lua::RulesTable* table() const { return settings_.table ? &*settings_.table : nullptr; }
  const lua::Settings& settings() const { return settings_; }

  // Scripts run during the try, where `prev` is known.
  void render(Scope& /*scope*/, Message& /*message*/) const override {}
  std::unique_ptr<Channel> open(SinkHost& host) const override { return lua::open_channel(settings_, host); }
  std::string preview(const Message& message, SinkHost& host) const override {
    return lua::preview(settings_, message, host);
  }

  std::vector<Problem> check() const override {
    const auto& destination = settings_.destination;
    return destination.check([&](pg::Connection& connection, std::vector<Problem>& problems) {
      lua::RuleSet rule_set(settings_);
      try {
        for (const auto* rule : rule_set.refresh(connection)) {
          if (rule->fault().empty()) continue;
          problems.push_back(destination.problem(destination.place, rule->with_name(rule->fault()).reveal()));
        }
      } catch (const pg::Failure& failure) {
        table()->refuse_if_unprepared(connection, failure);
        throw;
      }
    });
  }

 private:
  lua::Settings settings_;
};

void read_script(Section& section, std::string_view key, lua::Settings& settings) {
  try {
    if (key == "script") {
      settings.script = section.text(key).value_or("");
    } else if (section.lacks_a_var(*section.get(key))) {
      return;
    } else if (const auto path = section.input_file(key)) {
      settings.script = read_text_file(*path, std::size_t{1} << 20);
      settings.script_name = path->filename();
    }
    const lua::Script loaded(settings.script_name, settings.script);
    const lua::Outline outline = lua::outline_of(settings.script);
    for (const std::string& name : outline.columns) {
      section.note_name(
          name, outline.guarded.contains(name) ? NameUse::Kind::guarded_column : NameUse::Kind::column,
          *section.get(key));
    }
  } catch (const Error& error) {
    section.error(key, error.reveal(), error.hint());
  }
}

std::unique_ptr<Sink> parse_lua_sink(const SinkInput& input) {
  auto& section = input.section;
  lua::Settings settings{writing::Destination::parse(input)};
  std::vector<std::string_view> given;
  for (const auto* key : {"script", "file", "rules_table"}) {
    if (section.has(key)) given.emplace_back(key);
  }
  if (given.size() != 1) {
    section.error(given.empty() ? "script" : given.back(),
                  "give exactly one of script, file and rules_table");
  } else if (given[0] != "rules_table") {
    read_script(section, given[0], settings);
  } else if (auto table = section.parsed("rules_table", pg::QualifiedName::parse)) {
    settings.table.emplace(settings.destination.database, std::move(*table));
  }
  return std::make_unique<LuaSink>(std::move(settings));
}

// clang-format off
SettingKeys lua_keys() {
  using namespace forms;
  return writing::writing_keys({
      {"script", text(), "The Lua text."},
      {"file", text(), "Or a file that holds it, which is read at start and on reload."},
      {"rules_table", text(), "Or a table that [holds rules](#rules-in-a-table)."}});
}
// clang-format on

}  // namespace

SinkType lua_sink_type() {
  return {.parse = parse_lua_sink, .keys = lua_keys(), .format = std::nullopt};
}

const lua::RulesTable* lua::rules_table_of(const SinkConfig& config) {
  const auto* sink = dynamic_cast<const LuaSink*>(config.sink.get());
  return sink != nullptr ? sink->table() : nullptr;
}

lua::BrokenRuleFinder lua::broken_rule_finder(const SinkConfig& config) {
  const Settings& settings = dynamic_cast<const LuaSink&>(*config.sink).settings();
  return [connection = std::make_shared<pg::Connection>(settings.destination.database),
          rule_set = std::make_shared<RuleSet>(settings)] {
    rule_set->refresh(*connection);
    std::vector<BrokenRule> broken;
    for (const LoadedRule& rule : rule_set->rules()) {
      if (rule.fault().empty()) continue;
      broken.push_back({rule.rule().source_table, fmt::format("rule {}: {}", Json(rule.rule().name).dump(),
                                                              rule.fault().pointing_to("rowcall check"))});
    }
    return broken;
  };
}

}  // namespace rowcall
