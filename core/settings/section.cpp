#include "core/settings/section.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/settings/connection_like.hpp"
#include "core/settings/text_file.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr std::size_t largest_secret = 1'000'000;

bool holds(const Setting& value, Json::Type type) {
  return value.type == Setting::Type::scalar && value.scalar.type() == type;
}

// A quantity may be a bare number or a string with a unit.
std::string quantity_text(const Setting& value, std::string_view example) {
  if (value.is_string() || holds(value, Json::Type::number)) return value.scalar.text();
  throw Error(fmt::format("must be a number or a string such as \"{}\"", example));
}

std::string from_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) throw Error(fmt::format("the environment variable {} is not set", name));
  if (*value == '\0') throw Error(fmt::format("the environment variable {} is empty", name));
  return value;
}

std::string from_file(const std::filesystem::path& file) {
  std::string value = read_text_file(file, largest_secret);
  std::erase(value, '\r');
  while (value.ends_with('\n')) value.pop_back();
  if (value.empty()) throw Error(fmt::format("{} is empty", file.string()));
  return value;
}

std::filesystem::path secret_file(const std::string& name, const std::filesystem::path& folder) {
  const char* credentials = std::getenv("CREDENTIALS_DIRECTORY");
  if (credentials != nullptr && *credentials != '\0') {
    auto file = std::filesystem::path(credentials) / name;
    std::error_code ignored;
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return folder / name;
}

}  // namespace

Section::Section(const Setting& table, std::string subject, Reading& reading)
    : table_(&table), subject_(std::move(subject)), reading_(&reading) {}

const Setting* Section::get(std::string_view key) {
  if (std::find(known_.begin(), known_.end(), key) == known_.end()) known_.emplace_back(key);
  return table_->find(key);
}

bool Section::require(std::string_view key, std::string hint) {
  if (has(key)) return true;
  error(key, fmt::format("{} is missing", key), std::move(hint));
  return false;
}

std::optional<std::string> Section::text(std::string_view key) {
  const Setting* value = get(key);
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

std::optional<std::string> Section::choice(std::string_view key, const std::vector<std::string>& allowed) {
  auto value = text(key);
  if (!value || std::find(allowed.begin(), allowed.end(), *value) != allowed.end()) return value;
  error(key, fmt::format("{} must be {}, not \"{}\"", key, quoted_list(allowed), *value),
        did_you_mean(*value, allowed));
  return std::nullopt;
}

std::optional<bool> Section::flag(std::string_view key) {
  const Setting* value = get(key);
  if (value == nullptr) return std::nullopt;
  if (holds(*value, Json::Type::boolean)) return value->scalar.as_bool();
  error(key, fmt::format("{} must be true or false", key),
        value->is_string() ? "write it without quotes" : "");
  return std::nullopt;
}

std::optional<std::int64_t> Section::integer(std::string_view key, std::int64_t least, std::int64_t most) {
  const Setting* value = get(key);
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
  const Setting* value = get(key);
  return value != nullptr ? duration(*value, least) : std::nullopt;
}

std::optional<Duration> Section::duration(const Setting& value, Duration least) {
  const auto length = attempt(value, [&] { return parse_duration(quantity_text(value, "90s")); });
  if (!length || *length >= least) return length;
  error(value, fmt::format("{} must be at least {}", value.key, format_duration(least)));
  return std::nullopt;
}

std::optional<std::int64_t> Section::size(std::string_view key) {
  const Setting* value = get(key);
  if (value == nullptr) return std::nullopt;
  return attempt(*value, [&] { return parse_size(quantity_text(*value, "64MB")); });
}

std::optional<std::vector<std::string>> Section::list(std::string_view key) {
  const Setting* value = get(key);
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
  return parsed(key, [&](const std::string& written) { return path_from(*get(key), written); });
}

std::optional<Secret> Section::secret(std::string_view key) {
  const Setting* value = get(key);
  return value != nullptr ? secret(*value) : std::nullopt;
}

std::optional<Secret> Section::secret(const Setting& value) {
  if (value.type != Setting::Type::table) {
    return parsed(value, [](const std::string& written) { return Secret(written, false); });
  }
  Section source(value, subject_, *reading_);
  const int sources = int(source.has("env")) + int(source.has("file")) + int(source.has("secret"));
  const auto variable = source.text("env");
  const auto file = source.path("file");
  const auto name = source.text("secret");
  const auto prefix = source.text("prefix");
  source.refuse_unknown_keys();
  if (sources != 1) {
    error(value, value.key + " needs exactly one of env, file and secret", R"(write it as { env = "NAME" })");
    return std::nullopt;
  }
  if (name && (name->empty() || *name == "." || *name == ".." || name->find('/') != std::string::npos)) {
    error(value, fmt::format("{}: \"{}\" is not the name of a secret", value.key, *name),
          R"(a secret is a file directly in the secrets folder; for a path, write { file = "PATH" })");
    return std::nullopt;
  }
  try {
    std::string content;
    if (variable) content = from_environment(*variable);
    if (file) content = from_file(*file);
    if (name) content = from_file(secret_file(*name, reading_->secrets_folder));
    if (content.empty()) return std::nullopt;
    hide(content);
    return Secret(prefix.value_or("") + content, true);
  } catch (const Error& failure) {
    if (reading_->secrets_required) error(value, value.key + ": " + failure.what(), failure.hint());
    return std::nullopt;
  }
}

std::optional<Expression> Section::expression(std::string_view key) {
  auto result = parsed(key, Expression::parse);
  if (result) note_names(result->bare_names(), table_->place_of(key));
  return result;
}

std::optional<Template> Section::text_template(std::string_view key) {
  const Setting* value = get(key);
  return value != nullptr ? text_template(*value) : std::nullopt;
}

std::optional<Template> Section::text_template(const Setting& value) {
  auto result = parsed(value, Template::parse);
  if (!result) return result;
  for (const auto& hole : result->holes()) note_names(hole.bare_names(), value.place);
  return result;
}

std::optional<Section> Section::nested(const Setting& value) {
  if (value.type == Setting::Type::table) return Section(value, subject_, *reading_);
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

void Section::note_names(const std::vector<std::string>& bare_names, const Place& place) {
  for (const auto& name : bare_names) reading_->names.push_back({name, place});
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
