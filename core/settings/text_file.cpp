#include "core/settings/text_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/settings/input_log.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {

std::string read_text_file(const std::filesystem::path& file, std::size_t most_bytes) {
  const auto unreadable = [&](int code) {
    return Error(fmt::format("cannot read {}: {}", file.string(), std::generic_category().message(code)));
  };
  InputLog::note_file(file);
  const Descriptor input(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) throw unreadable(errno);

  std::string text;
  std::array<char, 16384> buffer{};
  while (const ssize_t count = ::read(input.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unreadable(errno);
    text.append(buffer.data(), static_cast<std::size_t>(count));
    if (text.size() > most_bytes) {
      throw Error(fmt::format("{} is larger than {}", file.string(),
                              format_size(static_cast<std::int64_t>(most_bytes))));
    }
  }
  if (text.find('\0') != std::string::npos) {
    throw Error(fmt::format("{} is not UTF-8 text", file.string()), "save it as UTF-8");
  }
  return std::string(without_byte_order_mark(text));
}

}  // namespace rowcall
