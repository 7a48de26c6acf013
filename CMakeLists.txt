cmake_minimum_required(VERSION 3.22)
project(rowcall VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "PostgreSQL polling trigger agent")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(BUILD_TESTING "Build the tests" ON)
option(ROWCALL_WITH_REDIS "Build the redis sink" ON)
option(ROWCALL_WITH_AMQP "Build the amqp sink" ON)
option(ROWCALL_WITH_KAFKA "Build the kafka sink" ON)
option(ROWCALL_WITH_NATS "Build the nats sink" ON)

find_program(CCACHE ccache)
if(CCACHE)
  # With a base directory, every clone of the source shares one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror)
include_directories(${PROJECT_SOURCE_DIR})

include(cmake/libraries.cmake)

# One static library for each code folder, made of every source file below it.
function(add_folder folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/agent/main\\.cpp$")
  foreach(broker REDIS AMQP KAFKA NATS)
    if(NOT ROWCALL_WITH_${broker})
      string(TOLOWER ${broker} name)
      list(FILTER sources EXCLUDE REGEX "/sinks/${name}/[^/]*$")
    endif()
  endforeach()
  add_library(rowcall_${folder} STATIC ${sources})
  target_link_libraries(rowcall_${folder} ${ARGN})
endfunction()

add_folder(core PUBLIC fmt::fmt Threads::Threads
  PRIVATE PkgConfig::pqxx PkgConfig::pq PkgConfig::toml PkgConfig::pcre2 simdjson::simdjson spdlog::spdlog
          date::date-tz OpenSSL::Crypto)
add_folder(cursor PUBLIC rowcall_core)
add_folder(sinks PUBLIC rowcall_core PRIVATE CURL::libcurl OpenSSL::SSL PkgConfig::lua ${broker_libraries})
add_folder(agent PUBLIC rowcall_cursor rowcall_sinks
  PRIVATE SQLite::SQLite3 PkgConfig::systemd PkgConfig::microhttpd PkgConfig::zlib PkgConfig::brotli
          prometheus-cpp::core date::date-tz OpenSSL::Crypto)

foreach(broker REDIS AMQP KAFKA NATS)
  set_property(SOURCE sinks/registry.cpp APPEND
    PROPERTY COMPILE_DEFINITIONS ROWCALL_WITH_${broker}=$<BOOL:${ROWCALL_WITH_${broker}}>)
endforeach()
set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS ROWCALL_VERSION="${PROJECT_VERSION}")
include(cmake/console.cmake)

add_executable(rowcall agent/main.cpp)
target_link_libraries(rowcall PRIVATE rowcall_agent)

include(cmake/install.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
