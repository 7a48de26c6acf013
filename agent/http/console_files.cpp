#include <map>

#include "agent/http/context.hpp"

namespace rowcall::http {

std::optional<Response> console_file(std::string_view path) {
  static const std::map<std::string_view, std::string_view> files{
// The files of console/, as cmake/console.cmake writes them down.
#include "console_files.inc"
  };
  static const std::map<std::string_view, std::string> types{
      {".html", "text/html"}, {".css", "text/css"}, {".js", "text/javascript"}, {".svg", "image/svg+xml"}};

  const auto file = files.find(path == "/" ? "/index.html" : path);
  if (file == files.end()) return std::nullopt;
  const std::string& type = types.at(file->first.substr(file->first.rfind('.')));
  return Response{200, type + "; charset=utf-8", std::string(file->second)};
}

}  // namespace rowcall::http
