#include "core/version.hpp"

namespace rowcall {

std::string_view version() {
  return ROWCALL_VERSION;
}

}  // namespace rowcall
