#include "agent/state/postgres/migrate.hpp"

#include <fmt/core.h>

#include "agent/state/postgres/stalled_transactions.hpp"

namespace rowcall::state {
namespace {

// What a login makes belongs to that login, and no other member of the schema's owner could use it.
constexpr const char* hand_over_script = R"(
DO $$ DECLARE statement text; BEGIN
  FOR statement IN
    SELECT format('ALTER %s OWNER TO %s', object, nspowner::regrole) FROM pg_namespace n, LATERAL (
      SELECT 'TABLE ' || oid::regclass, relowner FROM pg_class WHERE relnamespace = n.oid AND relkind IN ('r', 'v')
      UNION ALL SELECT 'FUNCTION ' || oid::regprocedure, proowner FROM pg_proc WHERE pronamespace = n.oid
    ) objects(object, owner)
    WHERE nspname = current_schema AND owner <> nspowner AND pg_has_role(nspowner, 'USAGE')
  LOOP EXECUTE statement; END LOOP;
END $$)";

// If the format has changed meanwhile, the agents are those of the new one.
void require_no_agent(Postgres& server, std::int64_t format) {
  auto agent = server.query(
      "SELECT name, version FROM agents, state_format WHERE expires > clock_timestamp() AND number = ?",
      format);
  if (!agent.next()) return;
  throw Failure(fmt::format("an older rowcall is still running on the state in {}: {} has release {}",
                            server.location(), agent.view(0), agent.view(1)),
                "stop every older agent; the next start then brings the schema to this release's format");
}

void require_ownership(Postgres& server) {
  auto owner = server.query(
      "SELECT relowner::regrole::text, quote_ident(current_user) FROM pg_class "
      "WHERE oid = 'state_format'::regclass AND NOT pg_has_role(relowner, 'USAGE')");
  if (!owner.next()) return;
  throw Failure(fmt::format("the state in {} has an older format, and only role {} can migrate it",
                            server.location(), owner.view(0)),
                fmt::format("run `rowcall status` once as that role, or GRANT {} TO {};", owner.view(0),
                            owner.view(1)));
}

}  // namespace

bool has_state(Postgres& server) {
  return server
      .integer(
          "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
          "WHERE nspname = convert_from(?, 'UTF8')::name AND relname = 'state_format'",
          server.schema().schema.name())
      .has_value();
}

std::int64_t require_known_format(Postgres& server) {
  if (!has_state(server)) return 0;
  // Without USAGE, the search path would pass over the schema in silence.
  server.execute("SELECT to_regclass(convert_from(?, 'UTF8'))",
                 server.schema().schema.quoted() + ".state_format");
  return known_format(server.integer("SELECT number FROM state_format").value_or(0),
                      "the state in " + server.location());
}

void migrate(Postgres& server) {
  const std::int64_t seen = require_known_format(server);
  if (seen == present_format) return;
  // The locks below would hold up live agents, and wait for what dead ones have left.
  if (seen > 0) {
    require_no_agent(server, seen);
    require_ownership(server);
    end_stalled_transactions(server);
  }
  Transaction transaction(server, all_jobs);
  // A backend may have missed that the schema was made while it waited. A first lock on any table makes it
  // look.
  server.execute("SELECT FROM pg_am LIMIT 0");
  const std::int64_t present = require_known_format(server);
  if (present == present_format) return;
  if (present > 0) {
    server.execute("LOCK agents");
    require_no_agent(server, present);
    server.execute("DELETE FROM agents");
  }
  const pg::Identifier& schema = server.schema().schema;
  // IF NOT EXISTS would need the right to make a schema even where there is one.
  if (!server.integer("SELECT 1 FROM pg_namespace WHERE nspname = convert_from(?, 'UTF8')::name",
                      schema.name()))
    server.run_plain("CREATE SCHEMA " + schema.quoted());
  server.execute("SELECT to_regclass(convert_from(?, 'UTF8'))", schema.quoted() + ".state_format");
  const std::string script =
      present == 0 ? present_schema(Dialect::postgres) : migrations_from(present, Dialect::postgres);
  server.run_plain("DO $script$ BEGIN " + script + " END $script$");
  server.execute("UPDATE state_format SET number = ?", present_format);
  server.run_plain(hand_over_script);
  transaction.commit(true);
}

}  // namespace rowcall::state
