#include "core/pg/row_file.hpp"

#include <doctest/doctest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace rowcall::pg {
namespace {

TEST_CASE("rows wait in the folder that TMPDIR names, in a file without a name") {
  const std::filesystem::path before = std::filesystem::temp_directory_path();
  std::string folder = before / "rowcall-test-XXXXXX";
  REQUIRE(::mkdtemp(folder.data()) != nullptr);
  ::setenv("TMPDIR", folder.c_str(), 1);

  RowFile file;
  file.append(std::array<std::string_view, 1>{"a"});
  file.finish();
  CHECK(std::filesystem::remove(folder));
  CHECK(file.slice(0, 1).text(0, 0) == "a");
  CHECK(RowFile::room() == 0);
  CHECK_THROWS_AS(RowFile(), Error);

  ::setenv("TMPDIR", before.c_str(), 1);
}

}  // namespace
}  // namespace rowcall::pg
