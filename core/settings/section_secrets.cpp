#include <fmt/core.h>

#include <cstdlib>

#include "core/settings/section.hpp"
#include "core/text.hpp"

// How a Section reads secrets.
namespace rowcall {
namespace {

std::filesystem::path secret_file(const std::string& name, const std::filesystem::path& folder) {
  const char* credentials = std::getenv("CREDENTIALS_DIRECTORY");
  if (credentials != nullptr && *credentials != '\0') {
    auto file = std::filesystem::path(credentials) / name;
    std::error_code ignored;
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return folder / name;
}

std::shared_ptr<SecretSource> output_source(const Section::Program& program, const std::string& prefix,
                                            Duration refresh) {
  return SecretSource::fetched([=](Duration patience) -> SecretSource::Fetched {
    const std::string output = program(patience);
    hide(output);
    return {prefix + output, now() + refresh};
  });
}

}  // namespace

std::optional<Secret> Section::secret(std::string_view key) {
  const Setting* value = get_or_default(key);
  return value != nullptr ? secret(*value) : std::nullopt;
}

std::optional<Secret> Section::secret(const Setting& value) {
  const auto source = secret_source(value);
  const SecretSource::Value last = source ? source->last() : nullptr;
  return last ? std::optional(last->secret) : std::nullopt;
}

std::shared_ptr<SecretSource> Section::secret_source(const Setting& value) {
  if (lacks_a_var(value)) return nullptr;
  if (value.type != Setting::Type::table) {
    const auto filled = parsed(value, [&](const std::string& written) { return vars().fill_in(written); });
    return filled ? SecretSource::fixed(Secret(filled->text, false)) : nullptr;
  }
  Section source(value, subject_, *reading_, &forms::secret_source());
  int sources = 0;
  for (const char* key : {"env", "file", "secret", "command"}) sources += int(source.has(key));
  const auto variable = source.text("env");
  auto file = source.path("file");
  const auto name = source.text("secret");
  const Program program = source.program("command");
  const auto refresh = source.duration("refresh", std::chrono::seconds(1));
  const std::string prefix = source.text("prefix").value_or("");
  source.refuse_unknown_keys();
  if (sources != 1) {
    error(value, value.key + " needs exactly one of env, file, secret and command",
          R"(write it as { env = "NAME" })");
    return nullptr;
  }
  if (source.has("refresh") && !source.has("command"))
    error(value, value.key + ": refresh has no effect without command", "a file is read again by itself");
  if (name && (name->empty() || *name == "." || *name == ".." || name->find('/') != std::string::npos)) {
    error(value, fmt::format("{}: \"{}\" is not the name of a secret", value.key, *name),
          R"(a secret is a file directly in the secrets folder; for a path, write { file = "PATH" })");
    return nullptr;
  }
  if (reading_->secrets == Secrets::withheld) return nullptr;
  try {
    if (variable) {
      const std::string content = read_secret_variable(*variable);
      hide(content);
      return SecretSource::fixed(Secret(prefix + content, true));
    }
    if (name) file = secret_file(*name, reading_->secrets_folder);
    const std::string identity = identity_of(value) + reading_->secrets_folder.string();
    if (file)
      return shared_source(identity + file->string(), [&] { return SecretSource::file(*file, prefix); });
    if (!program || !refresh) return nullptr;
    return shared_source(identity, [&] { return output_source(program, prefix, *refresh); });
  } catch (const Error& failure) {
    if (needs_secrets()) error(value, value.key + ": " + failure.what(), failure.hint());
    return nullptr;
  }
}

std::string Section::identity_of(const Setting& value) const {
  const std::string written = value.to_json().dump();
  std::string identity = path_from(value, ".").string() + written;
  const auto add_filled = [&](const Setting& text) {
    try {
      if (text.is_string()) identity += vars().fill_in(text.scalar.as_string()).text;
    } catch (const Error&) {
      // Reading the value reports that.
      return;
    }
  };
  for (const Setting& member : value.children) std::ranges::for_each(member.items(), add_filled);
  return identity;
}

std::shared_ptr<SecretSource> Section::shared_source(
    const std::string& identity, const std::function<std::shared_ptr<SecretSource>()>& make) {
  std::shared_ptr<SecretSource>& source = reading_->sources[identity];
  if (!source) source = make();
  // Its users follow a source that can change, so only the value of any other is a reason to restart them.
  if (source->identity.empty())
    source->identity = identity + (source->can_change() ? "" : source->last()->secret.reveal());
  reading_->note_input(source->identity);
  if (source->can_change() && std::ranges::count(reading_->changing_sources, source) == 0)
    reading_->changing_sources.push_back(source);
  return source;
}

Section::Program Section::program(std::string_view key) {
  const Setting* value = get(key);
  if (value == nullptr) return nullptr;
  if (value->type != Setting::Type::array || value->children.empty()) {
    error(*value, fmt::format("{} must be a list of a program and its arguments", key),
          R"(for a shell, write ["sh", "-c", "..."])");
    return nullptr;
  }
  SecretCommand command{.directory = path_from(*value, ".")};
  for (const Setting& item : value->children) {
    if (lacks_a_var(item)) return nullptr;
    const auto word = parsed(item, [&](const std::string& written) { return vars().fill_in(written).text; });
    if (!word) return nullptr;
    command.words.push_back(*word);
  }
  return [command, run = reading_->run_command](Duration patience) {
    try {
      SecretCommand ready = command;
      ready.environment = environment_for_secret_command();
      std::string output(without_byte_order_mark(run(ready, patience)));
      std::erase(output, '\r');
      while (output.ends_with('\n')) output.pop_back();
      if (output.empty()) throw Error("it has printed nothing");
      if (output.find('\0') != std::string::npos) throw Error("what it has printed is not text");
      return output;
    } catch (const Error& failure) {
      throw Error(fmt::format("the command {} gives no secret: {}", command.words.front(), failure.what()));
    }
  };
}

}  // namespace rowcall
