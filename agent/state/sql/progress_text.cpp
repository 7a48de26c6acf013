#include "agent/state/sql/progress_text.hpp"

#include <zstd.h>

#include "core/handle.hpp"

namespace rowcall::state {
namespace {

// Gives a zstd frame with a checksum, which refers to the base.
std::string difference_of(std::string_view text, std::string_view base) {
  const Handle<ZSTD_CCtx, ZSTD_freeCCtx> context(ZSTD_createCCtx());
  if (!context) throw std::bad_alloc();
  // The lower levels miss many of the short matches between two numbers.
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 6);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  ZSTD_CCtx_refPrefix(context.get(), base.data(), base.size());
  std::string frame(ZSTD_compressBound(text.size()), '\0');
  const std::size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), text.data(), text.size());
  if (ZSTD_isError(size) != 0)
    throw Failure(std::string("cannot compress a cursor: ") + ZSTD_getErrorName(size));
  frame.resize(size);
  return frame;
}

// It is empty if the frame is damaged, or does not fit the base.
std::string text_of(std::string_view frame, std::string_view base) {
  // No value of a server is larger.
  constexpr std::size_t most_bytes = std::size_t{1} << 30;
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > most_bytes) return {};
  const Handle<ZSTD_DCtx, ZSTD_freeDCtx> context(ZSTD_createDCtx());
  if (!context) throw std::bad_alloc();
  ZSTD_DCtx_refPrefix(context.get(), base.data(), base.size());
  std::string text(size, '\0');
  return ZSTD_decompressDCtx(context.get(), text.data(), size, frame.data(), frame.size()) == size ? text
                                                                                                   : "";
}

}  // namespace

std::string progress_in(const Query& row, int column) {
  return row.is_null(column + 1) ? row.text(column)
                                 : text_of(row.view(column), text_of(row.view(column + 1), {}));
}

bool write_progress(Engine& state, std::int64_t table, std::int64_t revision, const std::string& progress) {
  constexpr const char* update =
      "UPDATE tables SET progress = ?, revision = revision + 1 WHERE id = ? AND revision = ?";
  if (!state.is_remote()) return state.changes(update, progress, table, revision) > 0;

  auto saved = state.query(
      "SELECT (SELECT base FROM progress_bases WHERE source = ?1) FROM tables WHERE id = ?1 AND revision = "
      "?2",
      table, revision);
  if (!saved.next()) return false;
  const std::string base = text_of(saved.view(0), {});
  std::string difference = difference_of(progress, base);
  // The difference grows with each poll, and a new base takes about a third of the text's size.
  if (base.empty() || difference.size() > progress.size() / 8) {
    state.execute("INSERT INTO progress_bases VALUES (?1, ?2) ON CONFLICT (source) DO UPDATE SET base = ?2",
                  table, Blob{difference_of(progress, {})});
    difference = difference_of(progress, progress);
  }
  state.execute(update, Blob{difference}, table, revision);
  return true;
}

}  // namespace rowcall::state
