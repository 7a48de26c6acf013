# A project of its own, since it needs clang and sanitizers. scripts/fuzz builds it.
cmake_minimum_required(VERSION 3.22)
project(rowcall_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../..)

find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET fmt libcrypto libpcre2-8 libpq simdjson spdlog)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/core/event/*.cpp ${root}/core/expr/*.cpp)
add_executable(parsers_fuzz parsers_fuzz.cpp ${sources} ${root}/core/log.cpp ${root}/core/time.cpp ${root}/core/pg/database.cpp
  ${root}/core/pg/npgsql.cpp ${root}/core/settings/problems.cpp ${root}/core/settings/secret.cpp
  ${root}/core/settings/units.cpp)

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_include_directories(parsers_fuzz PRIVATE ${root})
target_compile_definitions(parsers_fuzz PRIVATE _GLIBCXX_ASSERTIONS)
target_compile_options(parsers_fuzz PRIVATE -gline-tables-only -ffunction-sections ${sanitizers})
target_link_options(parsers_fuzz PRIVATE ${sanitizers} -Wl,--gc-sections)
target_link_libraries(parsers_fuzz PRIVATE PkgConfig::libraries)
