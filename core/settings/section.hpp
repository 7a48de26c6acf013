#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/expr/expression.hpp"
#include "core/expr/template.hpp"
#include "core/settings/form.hpp"
#include "core/settings/problems.hpp"
#include "core/settings/secret_source.hpp"
#include "core/settings/setting.hpp"
#include "core/time.hpp"

namespace rowcall {

// A name in an expression, a template or a script, with where it stands.
struct NameUse {
  enum class Kind {
    bare,    // `check` compares these with the columns.
    column,  // It is looked up in a row, by whatever path, so the job cannot go on if such a column goes.
    guarded_column,  // The same, but a table need never have had it.
  };

  std::string name;
  Place place;
  Kind kind = Kind::bare;
  std::string key;  // Of the job or the sink.
};

// What a command needs of secrets, and of the environment variables of vars.
enum class Secrets {
  required,
  // It only uses the state, and an operator's shell rarely has the service's credentials. A secret that
  // cannot be read is then nothing, but no error. Such a configuration cannot connect or deliver.
  unused,
  withheld,  // The same, and none is read at all.
};

// What all sections of one configuration share.
struct Reading {
  Problems& problems;
  std::filesystem::path secrets_folder;
  std::vector<NameUse> names;  // Grows as expressions are read; the owner of a job or sink takes them.
  Secrets secrets = Secrets::required;
  Vars vars;
  bool has_read_all_files = true;
  RunSecretCommand run_command = nullptr;
  std::map<std::string, std::shared_ptr<SecretSource>> sources;  // By their identity.
  // Grows as secrets are read; the owner of a sink takes them.
  std::vector<std::shared_ptr<SecretSource>> changing_sources;
  // A digest of the secrets and files that have been read, by which a reload tells that one has changed.
  std::size_t inputs = 0;

  void note_input(std::string_view input) { inputs = inputs * 31 + std::hash<std::string_view>()(input); }
};

// Reads one TOML table with types. A getter gives nothing if the key has no value or its value is wrong; a
// wrong value is reported, and reading goes on.
class Section {
 public:
  // `subject` starts each message, and reads like `sink "erp"`. A table without `keys` has the operator's
  // own.
  Section(const Setting& table, std::string subject, Reading& reading, const SettingKeys* keys = nullptr);

  // The keys outlive this. To ask for one that is not defined is a std::logic_error.
  void define(const SettingKeys& keys);

  // What the key's definition allows for a value, or an item, of this kind.
  const SettingForm& form_of(std::string_view key, SettingForm::Kind kind) const;

  // Marks the key as known.
  const Setting* get(std::string_view key);
  // What is written, or else the default of the key's definition. The getters below read this.
  const Setting* get_or_default(std::string_view key);
  bool has(std::string_view key) { return get(key) != nullptr; }
  // Reports the key if it is absent.
  bool require(std::string_view key, std::string hint = {});

  std::optional<std::string> text(std::string_view key);
  // These two take what is allowed from the key's definition.
  std::optional<std::string> choice(std::string_view key);
  std::optional<std::int64_t> integer(std::string_view key);
  std::optional<bool> flag(std::string_view key);
  std::optional<Duration> duration(std::string_view key, Duration least = Duration(0));
  std::optional<std::int64_t> size(std::string_view key);
  // A list of strings, or one written bare.
  std::optional<std::vector<std::string>> list(std::string_view key);
  // In these, and in text_template(), a {{ $Vars.NAME }} becomes part of the text.
  // Absolute; a relative path starts at the file that names it.
  std::optional<std::filesystem::path> path(std::string_view key);
  // The same for a file that is read, so that a reload notices when it has been rewritten.
  std::optional<std::filesystem::path> input_file(std::string_view key);
  // A string, or { env }, { file }, { secret } or { command } with an optional prefix. A command is not run
  // here, so its secret is nothing until its first use.
  std::optional<Secret> secret(std::string_view key);
  std::optional<Expression> expression(std::string_view key);
  std::optional<Template> text_template(std::string_view key);

  // Gives what the program has printed, or throws Error.
  using Program = std::function<std::string(Duration patience)>;
  // A list of a program and its arguments, which prints a secret. Null is its nothing.
  Program program(std::string_view key);

  // The same for a value inside a list or table.
  std::optional<Duration> duration(const Setting& value, Duration least = Duration(0));
  std::optional<Secret> secret(const Setting& value);
  std::shared_ptr<SecretSource> secret_source(const Setting& value);
  std::optional<Template> text_template(const Setting& value);
  // For SQL, a command or HTML, where a var is a value like any other.
  std::optional<Template> code_template(const Setting& value);
  std::optional<std::string> text(const Setting& value);
  // A nested table, with the same subject; nothing, and an error, if the value is not a table.
  std::optional<Section> nested(const Setting& value);
  std::optional<Section> nested(std::string_view key);

  // At the key's line, or at the table's if it is absent.
  void error(std::string_view key, const std::string& message, std::string hint = {});
  void warn(std::string_view key, const std::string& message, std::string hint = {});
  void error(const Setting& value, const std::string& message, std::string hint = {});
  void note_names(const std::vector<Expression>& expressions, const Setting& value);
  void note_name(std::string name, NameUse::Kind kind, const Setting& value);

  // What `parse` makes of the key's string. An Error that it throws is reported with the key's name.
  template <typename Parse>
  auto parsed(std::string_view key, Parse parse) -> std::optional<decltype(parse(std::string()))> {
    const Setting* value = get_or_default(key);
    return value != nullptr ? parsed(*value, parse) : std::nullopt;
  }
  template <typename Parse>
  auto parsed(const Setting& value, Parse parse) -> std::optional<decltype(parse(std::string()))> {
    const auto source = text(value);
    if (!source) return std::nullopt;
    return attempt(value, [&] { return parse(*source); });
  }
  // The result of `make`, or nothing after reporting its Error against this value.
  template <typename Make>
  auto attempt(const Setting& value, Make make) -> std::optional<decltype(make())> {
    try {
      return make();
    } catch (const Error& failure) {
      error(value, value.key + ": " + failure.reveal(), failure.hint());
      return std::nullopt;
    }
  }

  // The place of a name, which the key gives, among those of the `[GROUPs.NAME]` that are defined. An unknown
  // one is reported, unless it may stand in a file that could not be read.
  std::optional<std::size_t> refer(std::string_view key, std::string_view group, const std::string& name,
                                   const std::vector<std::string>& defined);

  // The configuration's one source of this identity. `make` gives it if there is none yet.
  std::shared_ptr<SecretSource> shared_source(const std::string& identity,
                                              const std::function<std::shared_ptr<SecretSource>()>& make);
  // Equal for two tables that are written alike, in one folder and with the same vars.
  std::string identity_of(const Setting& value) const;

  // Reports each key that no getter asked for, with the nearest that one did.
  void refuse_unknown_keys();

  const Setting& table() const { return *table_; }
  const std::string& subject() const { return subject_; }
  Reading& reading() const { return *reading_; }
  const Vars& vars() const { return reading_->vars; }
  // Whether a var in the value is unset. Its name then stands in for it, so the value cannot be checked or
  // used.
  bool lacks_a_var(const Setting& value);
  bool has_read_all_files() const { return reading_->has_read_all_files; }
  bool needs_secrets() const { return reading_->secrets == Secrets::required; }

 private:
  const SettingKey* definition(std::string_view key) const;
  std::string key_of(const Setting& value) const;
  std::optional<Template> noted(const Setting& value, std::optional<Template> text);
  std::filesystem::path path_from(const Setting& value, const std::string& written) const;

  const Setting* table_;
  std::string subject_;
  std::string outer_key_;  // A nested section is in the value of this key of its job or sink.
  Reading* reading_;
  std::vector<const SettingKeys*> definitions_;
  std::vector<std::string> known_;
};

}  // namespace rowcall
