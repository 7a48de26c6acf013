#include "agent/state/codecs/log_chunk.hpp"

#include <algorithm>

#include "agent/state/codecs/compression.hpp"
#include "agent/state/codecs/varint.hpp"

namespace rowcall::state {
namespace {

constexpr std::int64_t events_per_chunk = 1000;
constexpr std::size_t bytes_per_chunk = std::size_t{1} << 20;
constexpr std::int64_t sample = 100;
// A smaller one takes a page of the state either way.
constexpr std::size_t least_compressed = 4096;

}  // namespace

std::string LogChunk::saved(EventId first_new) const {
  std::string bytes(1, '\0');
  put(bytes, first_new.epoch);
  put(bytes, first_new.number);
  put(bytes, compressed.empty() ? 0 : events.size());
  bytes += compressed.empty() ? events : compressed;
  return bytes;
}

void ChunkWriter::add(const Event& event, std::optional<std::int64_t> new_id) {
  if (writer_.count() == 0) chunks_.push_back({.first_due = event.due, .newest = event.time});
  chunks_.back().newest = std::max(chunks_.back().newest, event.time);
  writer_.add(event, new_id);
  // From the first few, guess the size of all.
  if (writer_.count() == sample)
    writer_.reserve(std::min(writer_.bytes().size() * (events_per_chunk / sample + 1), bytes_per_chunk));
  if (writer_.count() == events_per_chunk || writer_.bytes().size() >= bytes_per_chunk) close_chunk();
}

void ChunkWriter::close_chunk() {
  LogChunk& chunk = chunks_.back();
  chunk.count = writer_.count();
  chunk.events = writer_.take();
  if (chunk.events.size() >= least_compressed) chunk.compressed = compress_text(chunk.events, Packing::quick);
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
