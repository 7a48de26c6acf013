cmake_minimum_required(VERSION 3.22)
project(rowcall VERSION 0.2.0 LANGUAGES CXX DESCRIPTION "PostgreSQL polling trigger agent")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(BUILD_TESTING "Build the tests" ON)
option(CMAKE_UNITY_BUILD "Compile the files of each folder as one unit" ON)
option(ROWCALL_WITH_REDIS "Build the redis sink" ON)
option(ROWCALL_WITH_AMQP "Build the amqp sink" ON)
option(ROWCALL_WITH_KAFKA "Build the kafka sink" ON)
option(ROWCALL_WITH_NATS "Build the nats sink" ON)

find_program(CCACHE ccache)
if(CCACHE)
  # The base directory lets all clones share one cache. Precompiled headers need the sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC takes the files of a unit for headers, and would warn of each member whose type is file-local. It
  # also inlines less in a large unit. The last option spares ccache from reading the standard headers again.
  add_compile_options(-Wno-subobject-linkage --param=inline-unit-growth=100 -fpch-preprocess)
endif()
# Some libraries ask for these, and a precompiled header is used only where they agree.
add_compile_options(-pthread -D_FILE_OFFSET_BITS=64)
include_directories(${PROJECT_SOURCE_DIR})

include(cmake/libraries.cmake)

# A target for others to take precompiled headers from. It defines no macro that they might lack.
function(add_precompiled_headers target source)
  add_library(${target} OBJECT ${source})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <charconv> <chrono>
    <condition_variable> <deque> <filesystem> <functional> <list> <map> <memory> <mutex> <optional> <set>
    <span> <string> <thread> <unordered_map> <variant> <vector> <fmt/core.h>)
endfunction()

file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
add_precompiled_headers(common_headers ${PROJECT_BINARY_DIR}/generated/empty.cpp)

# Each sinks/NAME/NAME_sink.cpp is a type of sink, and is built unless its ROWCALL_WITH_NAME is off.
file(GLOB sink_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/sinks sinks/*/*_sink.cpp)
foreach(file ${sink_files})
  cmake_path(GET file PARENT_PATH type)
  string(TOUPPER ROWCALL_WITH_${type} option)
  if(NOT file STREQUAL "${type}/${type}_sink.cpp")
    continue()
  elseif(DEFINED ${option} AND NOT ${option})
    list(APPEND absent_sink_types ${type})
    string(APPEND sink_types "ABSENT_SINK_TYPE(${type})\n")
  else()
    string(APPEND sink_types "BUILT_SINK_TYPE(${type})\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT generated/sink_types.inc CONTENT "${sink_types}")

# One static library for each code folder, made of every source file below it, with a unit for each subfolder.
function(add_folder folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/agent/main\\.cpp$")
  foreach(type ${absent_sink_types})
    list(FILTER sources EXCLUDE REGEX "/sinks/${type}/[^/]*$")
  endforeach()
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH parent)
    cmake_path(RELATIVE_PATH parent)
    string(MAKE_C_IDENTIFIER ${parent} unit)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${unit})
  endforeach()
  add_library(rowcall_${folder} STATIC ${sources})
  set_property(TARGET rowcall_${folder} PROPERTY UNITY_BUILD_MODE GROUP)
  target_precompile_headers(rowcall_${folder} REUSE_FROM common_headers)
  target_link_libraries(rowcall_${folder} ${ARGN})
endfunction()

add_folder(core PUBLIC fmt::fmt Threads::Threads
  PRIVATE PkgConfig::pqxx PkgConfig::pq PkgConfig::toml PkgConfig::pcre2 simdjson::simdjson spdlog::spdlog
          ${CCTZ_LIBRARY} OpenSSL::Crypto)
add_folder(cursor PUBLIC rowcall_core PRIVATE date::date)
add_folder(sinks PUBLIC rowcall_core PRIVATE CURL::libcurl OpenSSL::SSL PkgConfig::lua ${broker_libraries})
add_folder(agent PUBLIC rowcall_cursor rowcall_sinks
  PRIVATE SQLite::SQLite3 PkgConfig::systemd PkgConfig::microhttpd PkgConfig::zlib PkgConfig::brotli
          PkgConfig::zstd prometheus-cpp::core OpenSSL::Crypto)

target_include_directories(rowcall_sinks PRIVATE ${PROJECT_BINARY_DIR}/generated)
set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS ROWCALL_VERSION="${PROJECT_VERSION}")
include(cmake/console.cmake)

add_executable(rowcall agent/main.cpp)
target_link_libraries(rowcall PRIVATE rowcall_agent)
target_precompile_headers(rowcall REUSE_FROM common_headers)

include(cmake/install.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
