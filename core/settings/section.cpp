#include "core/settings/section.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "core/settings/connection_like.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

bool holds(const Setting& value, Json::Type type) {
  return value.type == Setting::Type::scalar && value.scalar.type() == type;
}

// A quantity may be a bare number or a string with a unit.
std::string quantity_text(const Setting& value, std::string_view example) {
  if (value.is_string() || holds(value, Json::Type::number)) return value.scalar.text();
  throw Error(fmt::format("must be a number or a string such as \"{}\"", example));
}

}  // namespace

Section::Section(const Setting& table, std::string subject, Reading& reading, const SettingKeys* keys)
    : table_(&table), subject_(std::move(subject)), reading_(&reading) {
  if (keys != nullptr) define(*keys);
}

void Section::define(const SettingKeys& keys) {
  definitions_.push_back(&keys);
}

const SettingKey* Section::definition(std::string_view key) const {
  for (const SettingKeys* keys : definitions_) {
    if (const SettingKey* found = find_key(*keys, key)) return found;
  }
  return nullptr;
}

const SettingForm& Section::form_of(std::string_view key, SettingForm::Kind kind) const {
  const SettingKey* defined = definition(key);
  const SettingForm* form = defined != nullptr ? defined->form.find(kind) : nullptr;
  if (form == nullptr) throw std::logic_error(fmt::format("the key {} is not defined as it is read", key));
  return *form;
}

const Setting* Section::get(std::string_view key) {
  if (!definitions_.empty() && definition(key) == nullptr)
    throw std::logic_error(fmt::format("the key {} has no definition", key));
  if (std::find(known_.begin(), known_.end(), key) == known_.end()) known_.emplace_back(key);
  return table_->find(key);
}

const Setting* Section::get_or_default(std::string_view key) {
  if (const Setting* written = get(key)) return written;
  const SettingKey* defined = definition(key);
  return defined != nullptr && defined->absence.default_value ? &*defined->absence.default_value : nullptr;
}

bool Section::require(std::string_view key, std::string hint) {
  if (has(key)) return true;
  error(key, fmt::format("{} is missing", key), std::move(hint));
  return false;
}

std::optional<std::string> Section::text(std::string_view key) {
  const Setting* value = get_or_default(key);
  return value != nullptr ? text(*value) : std::nullopt;
}

std::optional<std::string> Section::text(const Setting& value) {
  if (!value.is_string()) {
    error(value, value.key + " must be a string",
          value.type == Setting::Type::scalar ? "put it in quotes" : "");
    return std::nullopt;
  }
  if (value.scalar.as_string().find('\0') != std::string::npos) {
    error(value, value.key + " must not hold a NUL character");
    return std::nullopt;
  }
  return value.scalar.as_string();
}

std::optional<std::string> Section::choice(std::string_view key) {
  const std::vector<std::string>& allowed = form_of(key, SettingForm::Kind::text).choices;
  auto value = text(key);
  if (!value || std::find(allowed.begin(), allowed.end(), *value) != allowed.end()) return value;
  error(key, fmt::format("{} must be {}, not \"{}\"", key, quoted_list(allowed), *value),
        did_you_mean(*value, allowed));
  return std::nullopt;
}

std::optional<bool> Section::flag(std::string_view key) {
  const Setting* value = get_or_default(key);
  if (value == nullptr) return std::nullopt;
  if (holds(*value, Json::Type::boolean)) return value->scalar.as_bool();
  error(key, fmt::format("{} must be true or false", key),
        value->is_string() ? "write it without quotes" : "");
  return std::nullopt;
}

std::optional<std::int64_t> Section::integer(std::string_view key) {
  const SettingForm& form = form_of(key, SettingForm::Kind::integer);
  const std::int64_t least = form.least;
  const std::int64_t most = form.most;
  const Setting* value = get_or_default(key);
  if (value == nullptr) return std::nullopt;
  const auto number = holds(*value, Json::Type::number) ? value->scalar.as_int() : std::nullopt;
  if (number && *number >= least && *number <= most) return number;
  const std::string range = most == std::numeric_limits<std::int64_t>::max()
                                ? fmt::format("of at least {}", least)
                                : fmt::format("from {} to {}", least, most);
  error(key, fmt::format("{} must be a whole number {}", key, range),
        value->is_string() ? "write it without quotes" : "");
  return std::nullopt;
}

std::optional<Duration> Section::duration(std::string_view key, Duration least) {
  const Setting* value = get_or_default(key);
  return value != nullptr ? duration(*value, least) : std::nullopt;
}

std::optional<Duration> Section::duration(const Setting& value, Duration least) {
  const auto length = attempt(value, [&] { return parse_duration(quantity_text(value, "90s")); });
  if (!length || *length >= least) return length;
  error(value, fmt::format("{} must be at least {}", value.key, format_duration(least)));
  return std::nullopt;
}

std::optional<std::int64_t> Section::size(std::string_view key) {
  const Setting* value = get_or_default(key);
  if (value == nullptr) return std::nullopt;
  return attempt(*value, [&] { return parse_size(quantity_text(*value, "64MB")); });
}

std::optional<std::vector<std::string>> Section::list(std::string_view key) {
  const Setting* value = get_or_default(key);
  if (value == nullptr) return std::nullopt;
  std::vector<std::string> texts;
  for (const Setting& item : value->items()) {
    if (!item.is_string()) {
      error(item, fmt::format("{} must be a string or a list of strings", key));
      return std::nullopt;
    }
    auto written = text(item);
    if (!written) return std::nullopt;
    texts.push_back(std::move(*written));
  }
  return texts;
}

std::filesystem::path Section::path_from(const Setting& value, const std::string& written) const {
  if (written.empty()) throw Error("the path is empty");
  if (is_connection_like(written)) {
    throw Error("this is a URL or a connection string, not a path",
                R"(write a path on this host; if this is one, start it with "./")");
  }
  if (written.starts_with("~/")) throw Error("\"~\" is not expanded in paths", "write the folder out");
  auto whole = std::filesystem::absolute(std::filesystem::path(value.place.file).parent_path() / written);
  // ".." is left to the kernel, since the folder before it may be a symbolic link.
  return whole.string().find("..") == std::string::npos ? whole.lexically_normal() : whole;
}

std::optional<std::filesystem::path> Section::path(std::string_view key) {
  return parsed(
      key, [&](const std::string& written) { return path_from(*get(key), vars().fill_in(written).text); });
}

std::optional<std::filesystem::path> Section::input_file(std::string_view key) {
  auto file = path(key);
  if (struct stat status{}; file && ::stat(file->c_str(), &status) == 0) {
    reading_->note_input(fmt::format("{} {} {} {}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                                     status.st_ctim.tv_nsec));
  }
  return file;
}

bool Section::lacks_a_var(const Setting& value) {
  if (!value.is_string()) return false;
  try {
    if (vars().fill_in(value.scalar.as_string()).is_whole) return false;
  } catch (const Error&) {
    // Reading the value reports that.
    return false;
  }
  // A command that needs all vars has already said which one is missing.
  if (needs_secrets() && !reading_->problems.has_errors())
    error(value, value.key + ": a var in it has no value here",
          "set its environment variable, as for the agent");
  return true;
}

std::optional<Expression> Section::expression(std::string_view key) {
  auto result = parsed(key, [&](const std::string& text) { return Expression::parse(text, vars()); });
  if (result) note_names({*result}, *get_or_default(key));
  return result;
}

std::optional<Template> Section::text_template(std::string_view key) {
  const Setting* value = get_or_default(key);
  return value != nullptr ? text_template(*value) : std::nullopt;
}

std::optional<Template> Section::text_template(const Setting& value) {
  return noted(value, parsed(value, [&](const std::string& text) {
                 return Template::parse(vars().fill_in(text).text, vars());
               }));
}

std::optional<Template> Section::code_template(const Setting& value) {
  return noted(value, parsed(value, [&](const std::string& text) { return Template::parse(text, vars()); }));
}

std::optional<Template> Section::noted(const Setting& value, std::optional<Template> text) {
  if (text) note_names(text->holes(), value);
  return text;
}

std::optional<Section> Section::nested(std::string_view key) {
  const Setting* value = get(key);
  return value != nullptr ? nested(*value) : std::nullopt;
}

std::optional<Section> Section::nested(const Setting& value) {
  const SettingKey* defined = definition(value.key);
  const SettingForm* form = defined != nullptr ? defined->form.find(SettingForm::Kind::table) : nullptr;
  if (value.type == Setting::Type::table) {
    Section inner(value, subject_, *reading_, form != nullptr ? &form->keys : nullptr);
    inner.outer_key_ = key_of(value);
    return inner;
  }
  error(value, value.key + " must be a table", fmt::format("write {} = {{ key = value, ... }}", value.key));
  return std::nullopt;
}

void Section::error(std::string_view key, const std::string& message, std::string hint) {
  const Setting* value = table_->find(key);
  error(value != nullptr ? *value : *table_, message, std::move(hint));
}

void Section::warn(std::string_view key, const std::string& message, std::string hint) {
  reading_->problems.warn(table_->place_of(key), subject_ + ": " + message, std::move(hint));
}

void Section::error(const Setting& value, const std::string& message, std::string hint) {
  reading_->problems.error(value.place, subject_ + ": " + message, std::move(hint));
}

void Section::note_names(const std::vector<Expression>& expressions, const Setting& value) {
  for (std::string& name : bare_names_of(expressions)) note_name(std::move(name), NameUse::Kind::bare, value);
  for (const Expression& expression : expressions) {
    const std::vector<std::string> guarded = expression.guarded_column_names();
    for (const std::string& name : expression.column_names()) {
      note_name(name,
                std::ranges::count(guarded, name) > 0 ? NameUse::Kind::guarded_column : NameUse::Kind::column,
                value);
    }
  }
}

void Section::note_name(std::string name, NameUse::Kind kind, const Setting& value) {
  reading_->names.push_back({std::move(name), value.place, kind, key_of(value)});
}

std::string Section::key_of(const Setting& value) const {
  if (!outer_key_.empty()) return outer_key_;
  for (const Setting& member : table_->children) {
    if (std::ranges::any_of(member.children, [&](const Setting& child) { return &child == &value; }))
      return member.key;
  }
  return value.key;
}

std::optional<std::size_t> Section::refer(std::string_view key, std::string_view group,
                                          const std::string& name, const std::vector<std::string>& defined) {
  if (const auto found = std::ranges::find(defined, name); found != defined.end())
    return found - defined.begin();
  if (!has_read_all_files()) return std::nullopt;
  const std::string nearest = did_you_mean(name, defined);
  // A job or a sink plainly refers to others, whereas for [agent] the message has to say which of its keys
  // does.
  const std::string whose =
      subject_ != "agent" ? "" : fmt::format("{}: ", table_->key == "agent" ? key : table_->key);
  error(key, fmt::format("{}there is no {} \"{}\"", whose, group, name),
        nearest.empty() ? fmt::format("define it as [{}s.{}]", group, name) : nearest);
  return std::nullopt;
}

void Section::refuse_unknown_keys() {
  for (const Setting& member : table_->children) {
    if (std::find(known_.begin(), known_.end(), member.key) != known_.end()) continue;
    std::string hint = did_you_mean(member.key, known_);
    if (hint.empty()) {
      auto names = known_;
      std::sort(names.begin(), names.end());
      hint = "the keys here are " + quoted_list(names, "and");
    }
    error(member, fmt::format("unknown key \"{}\"", member.key), std::move(hint));
  }
}

}  // namespace rowcall
