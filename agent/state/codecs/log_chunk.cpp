#include "agent/state/codecs/log_chunk.hpp"

#include <algorithm>

#include "agent/state/codecs/compression.hpp"
#include "agent/state/codecs/varint.hpp"

namespace rowcall::state {
namespace {

constexpr std::int64_t events_per_chunk = 1000;
constexpr std::size_t bytes_per_chunk = std::size_t{1} << 20;
// A smaller one takes a page of the state either way.
constexpr std::size_t least_compressed = 4096;

}  // namespace

std::string LogChunk::saved(EventId first_new) const {
  std::string bytes(1, '\0');
  put(bytes, first_new.epoch);
  put(bytes, first_new.number);
  put(bytes, is_compressed ? size : 0);
  bytes += events;
  return bytes;
}

void ChunkWriter::add(const Event& event, std::optional<std::int64_t> new_id) {
  if (writer_.count() == 0) chunks_.push_back({.first_due = event.due, .newest = event.time});
  chunks_.back().newest = std::max(chunks_.back().newest, event.time);
  writer_.add(event, new_id);
  if (writer_.count() == events_per_chunk || writer_.bytes().size() >= bytes_per_chunk) close_chunk();
}

void ChunkWriter::close_chunk() {
  LogChunk& chunk = chunks_.back();
  chunk.count = writer_.count();
  chunk.size = std::ssize(writer_.bytes());
  chunk.is_compressed = writer_.bytes().size() >= least_compressed;
  chunk.events = chunk.is_compressed ? compress_text(writer_.bytes(), Packing::quick) : writer_.bytes();
  writer_.clear();
}

std::vector<LogChunk> ChunkWriter::finish() {
  if (writer_.count() > 0) close_chunk();
  return std::move(chunks_);
}

ChunkReader::ChunkReader(std::string saved) : saved_(std::move(saved)), reader_(saved_) {
  if (!saved_.starts_with('\0')) return;
  std::string_view rest = std::string_view(saved_).substr(1);
  const EventId first_new{take_number(rest), static_cast<std::int64_t>(take_number(rest))};
  if (const std::size_t size = take_number(rest); size > 0) {
    unpacked_ = decompress_text(rest, size);
    if (!unpacked_) refuse_bytes();
    rest = {unpacked_.get(), size};
    saved_ = std::string();
  }
  reader_ = EventReader(rest, first_new);
}

}  // namespace rowcall::state
