#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <set>
#include <system_error>

#include "agent/check/checks.hpp"
#include "agent/state/store.hpp"
#include "core/pg/read_only.hpp"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

std::string refusal_of_missing(const Config& config) {
  return state::describe_state(config) +
         " does not exist, and require_state is set; make it with `rowcall run --once --create-state`";
}

// SQLite's processes share the log's index through mapped memory, which does not reach another host.
bool is_on_network_disk(const fs::path& folder) {
  struct statfs disk {};
  if (::statfs(folder.c_str(), &disk) != 0) return false;
  const std::set<std::uint32_t> types{NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC,
                                      V9FS_MAGIC};
  return types.contains(static_cast<std::uint32_t>(disk.f_type));
}

void check_state_folder(const Config& config, Findings& findings) {
  const auto refuse = [&](const fs::path& path, int code) {
    findings.problems.error({},
                            fmt::format("cannot write the state file {}: {}: {}", config.state.string(),
                                        path.string(), std::generic_category().message(code)),
                            "run check as the user that runs the agent, or set state in [agent]");
  };
  std::error_code ignored;
  if (fs::is_directory(config.state, ignored)) return refuse(config.state, EISDIR);
  if (::faccessat(AT_FDCWD, config.state.c_str(), R_OK | W_OK, AT_EACCESS) != 0 && errno != ENOENT) {
    return refuse(config.state, errno);
  }
  if (config.require_state && !fs::exists(config.state, ignored))
    findings.notes.push_back(refusal_of_missing(config));
  // Missing folders are made at the first run, so the nearest one that exists decides.
  fs::path folder = config.state.parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  if (::faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) != 0) refuse(folder, errno);
  if (is_on_network_disk(folder)) {
    findings.problems.warn({},
                           fmt::format("the state file {} is on a network file system, which can damage it",
                                       config.state.string()),
                           R"(use a local disk or a block volume, or state = { database = "NAME" })");
  }
}

// Each row is something that the role lacks, as the start of the statement that grants it.
pg::Sql missing_grants_sql(const pg::Identifier& schema) {
  return pg::Sql("WITH wanted AS (SELECT quote_ident(name) AS name, n.oid FROM (SELECT ")
         << pg::Param{schema.name()} << R"(::name) given(name)
                     LEFT JOIN pg_catalog.pg_namespace n ON nspname = name)
SELECT statement || quote_ident(current_user) || ';' FROM wanted, LATERAL (VALUES
  (oid IS NULL AND NOT has_database_privilege(current_database(), 'CREATE'), 'CREATE SCHEMA ' || name || ' AUTHORIZATION '),
  (NOT (has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')), 'GRANT USAGE, CREATE ON SCHEMA ' || name || ' TO '),
  (EXISTS (SELECT FROM pg_catalog.pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
           WHERE relnamespace = wanted.oid AND relkind IN ('r', 'v') AND NOT has_table_privilege(c.oid, privilege)),
   'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ' || name || ' TO ')
) needs(is_missing, statement) WHERE is_missing)";
}

void check_state_schema(const Config& config, const StateSchema& state, Findings& findings) {
  pg::Connection connection(state.database);
  const std::string subject = "the state in " + state.text();
  if (pg::is_read_only(connection))
    throw Error(subject + " cannot be written: the connection is read-only",
                "connect to the primary, with a role that may write");
  const pg::Rows missing = pg::read(connection, missing_grants_sql(state.schema));
  std::string grants;
  for (int row = 0; row < missing.size(); ++row) grants += (row == 0 ? "" : " ") + missing.text(row, 0);
  if (!grants.empty()) throw Error(subject + " needs rights that its role lacks", grants);
  const pg::Sql may_end_sessions(
      "SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_catalog.pg_proc "
      "WHERE proname = 'pg_terminate_backend'");
  if (!pg::read(connection, may_end_sessions).flag(0, 0)) {
    findings.notes.push_back(
        subject +
        " works without EXECUTE on pg_terminate_backend, but a rowcall process "
        "that freezes in the middle of a request then holds up its job until it is ended");
  }
  if (state::Store::exists(config)) return findings.notes.push_back(subject + " is there");
  findings.notes.push_back(config.require_state ? refusal_of_missing(config)
                                                : subject + " will be made at the first run");
}

}  // namespace

void check_state(const Config& config, Findings& findings) {
  if (!config.state_schema) return check_state_folder(config, findings);
  try {
    check_state_schema(config, *config.state_schema, findings);
  } catch (const pg::Failure& failure) {
    // The check of its database reports one that cannot be reached.
    if (failure.kind() != pg::Failure::Kind::unreachable)
      findings.problems.error(config.state_schema->place, failure.reveal(), failure.hint());
  } catch (const Error& failure) {
    findings.problems.error(config.state_schema->place, failure.reveal(), failure.hint());
  }
}

}  // namespace rowcall
