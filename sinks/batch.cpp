#include "sinks/batch.hpp"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <array>

namespace rowcall {

std::string id_of(std::span<const Message> messages) {
  if (messages.size() == 1) return messages[0].event->id.text();
  std::string ids;
  for (const Message& message : messages) ids += message.event->id.text();
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(ids.data()), ids.size(), digest.data());
  std::string id = "batch_";
  for (const unsigned char byte : std::span(digest).first<14>()) id += fmt::format("{:02x}", byte);
  return id;
}

void refuse_template_in_batch(const SinkInput& input, const Setting& where, const Template& text) {
  if (input.settings.batch == 1 || text.holes().empty()) return;
  input.section.error(where, where.key + ": a template has no one row to read in a batch",
                      "move the value into the body, or remove batch");
}

}  // namespace rowcall
