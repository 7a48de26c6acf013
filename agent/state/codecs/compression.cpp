#include "agent/state/codecs/compression.hpp"

#include <zstd.h>

#include "agent/state/errors.hpp"
#include "core/handle.hpp"

namespace rowcall::state {
namespace {

std::size_t checked_by_zstd(std::size_t result) {
  if (ZSTD_isError(result) != 0)
    throw Failure(std::string("cannot compress rows: ") + ZSTD_getErrorName(result));
  return result;
}

}  // namespace

std::string compress_text(std::string_view text, Packing packing) {
  thread_local const Handle<ZSTD_CCtx, ZSTD_freeCCtx> context(ZSTD_createCCtx());
  if (!context) throw std::bad_alloc();
  // Below level 1, zstd leaves out its Huffman coding, which is half of the time for so small a text.
  const int level = packing == Packing::small ? 1 : -1;
  checked_by_zstd(ZSTD_CCtx_reset(context.get(), ZSTD_reset_session_only));
  checked_by_zstd(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, level));
  // A row is most like those just before it, so a small table of matches packs as well, and stays in the
  // cache.
  checked_by_zstd(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_hashLog, packing == Packing::small ? 0 : 11));
  checked_by_zstd(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1));
  // Memory that is never written costs nothing, which matters for a row of many megabytes.
  const std::size_t room = ZSTD_compressBound(text.size());
  const auto frame = std::make_unique_for_overwrite<char[]>(room);
  return {frame.get(),
          checked_by_zstd(ZSTD_compress2(context.get(), frame.get(), room, text.data(), text.size()))};
}

std::unique_ptr<char[]> decompress_text(std::string_view frame, std::size_t size) {
  thread_local const Handle<ZSTD_DCtx, ZSTD_freeDCtx> context(ZSTD_createDCtx());
  if (!context) throw std::bad_alloc();
  if (ZSTD_getFrameContentSize(frame.data(), frame.size()) != size) return nullptr;
  auto text = std::make_unique_for_overwrite<char[]>(size);
  if (ZSTD_decompressDCtx(context.get(), text.get(), size, frame.data(), frame.size()) != size)
    return nullptr;
  return text;
}

}  // namespace rowcall::state
