#include <doctest/doctest.h>

#include "core/pg/database.hpp"
#include "core/pg/failure.hpp"
#include "core/pg/sql.hpp"

namespace rowcall::pg {
namespace {

std::string conninfo(std::string_view text) {
  try {
    return ConnectionString::parse(text).conninfo.reveal();
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_CASE("the three forms of a connection string mean the same") {
  for (const auto* text : {"host=db port=5433 dbname=shop user=kim password='pg;can ary'\r\n",
                           "postgresql://kim:pg%3Bcan%20ary@db:5433/shop",
                           "Host=db;Port=5433;Database=shop;Username=kim;Password=\"pg;can ary\"",
                           "host=db:5433; db = shop;;user id=kim;PWD='pg;can ary' ;Maximum Pool Size=5;\n"}) {
    CHECK(conninfo(text) == "dbname='shop' host='db' password='pg;can ary' port='5433' user='kim'");
    CHECK(ConnectionString::parse(text).has_password);
  }
  CHECK(redact("it is pg;can ary") == "it is [redacted]");
  CHECK(conninfo("").empty());
}

TEST_CASE("the URIs of other drivers are put in libpq's terms") {
  CHECK(conninfo("jdbc:postgresql://a:1,b:2/shop?user=kim@x&password=pg+two=%2B&ApplicationName=x") ==
        "application_name='x' dbname='shop' host='a,b' password='pg two=+' port='1,2' user='kim@x'");
  CHECK(conninfo("jdbc:postgresql:shop?targetServerType=preferPrimary") == "dbname='shop' host='localhost'");
  CHECK(conninfo("postgresql+asyncpg://kim:pg?mark@db/shop?ssl=require") ==
        "dbname='shop' host='db' password='pg?mark' sslmode='require' user='kim'");
  CHECK(conninfo("postgres://db?schema=public&pgbouncer=true") == "host='db'");
  CHECK(conninfo("postgres://db?schema=Sales") == R"(host='db' options='-c search_path="Sales"')");
  CHECK(conninfo("postgres://db?schema=a%2Cb") == "host='db' options='-c search_path=a,b'");
  CHECK(conninfo("shop") == "dbname='shop'");
}

TEST_CASE("another driver's URI is verified no less than by that driver") {
  CHECK(conninfo("jdbc:postgresql://db?ssl=true") == "host='db' sslmode='verify-full'");
  CHECK(conninfo("jdbc:postgresql://db?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory") ==
        "host='db' sslmode='require'");
  CHECK(conninfo("postgresql://db?sslmode=require&sslaccept=strict") == "host='db' sslmode='verify-full'");
  CHECK(conninfo("postgresql://db?ssl=true") == "host='db' sslmode='require'");
}

TEST_CASE("what a URI cannot have is named, unless it may be a piece of a password") {
  CHECK(conninfo("postgresql://db?sslidentity=a.p12") ==
        "the connection string has the parameter \"sslidentity\", which libpq lacks");
  CHECK(conninfo("postgresql://db?password=can&ary=1") == "the connection string has an unknown parameter");
  CHECK(conninfo("postgresql://kim:c/a?nary@db") == "the connection string has an unknown parameter");
  CHECK(conninfo("jdbc:mysql://db/shop") == "the connection string is for \"mysql\", and not for PostgreSQL");
}

TEST_CASE("a semicolon in a libpq password does not make the string Npgsql's") {
  CHECK(conninfo("password=pg-one;two host=db") == "host='db' password='pg-one;two'");
  CHECK(conninfo("host=db password=pg-one;port=1") == "host='db' password='pg-one;port=1'");
}

TEST_CASE("Npgsql values are translated") {
  CHECK(conninfo("Host=a:1,b,[::1]:3,::2;Port=2") == "host='a,b,::1,::2' port='1,2,3,2'");
  CHECK(conninfo("SslMode=VerifyFull;Root Certificate=/ca") == "sslmode='verify-full' sslrootcert='/ca'");
  CHECK(conninfo(R"(Password='pg''s \ "x"')") == R"(password='pg\'s \\ "x"')");
  CHECK(conninfo("Search Path=a, b") == R"(options='-c search_path=a,\\ b')");
}

TEST_CASE("several hosts are taken apart, unless libpq is to choose") {
  const auto hosts = [](std::string_view text) {
    return ConnectionString::parse(text).hosts_to_choose_from().hosts;
  };
  using Hosts = std::vector<std::string>;
  CHECK(hosts("host=a,b port=1") == Hosts{"host='a' hostaddr='' port='1'", "host='b' hostaddr='' port='1'"});
  CHECK(hosts("host=a, hostaddr=,::1 port=,2") ==
        Hosts{"host='a' hostaddr='' port=''", "host='' hostaddr='::1' port='2'"});
  CHECK(hosts("Host=a,b;Target Session Attributes=prefer-primary").size() == 2);
  for (const auto* text : {"host=a", "host=a,b target_session_attrs=any", "host=a,b port=1,2,3"})
    CHECK(hosts(text).empty());
}

TEST_CASE("an error in a connection string shows no part of a password") {
  CHECK(conninfo("Host=db;Password=can;ary=1") == "part 3 of the connection string is not a known Key=Value");
  CHECK(conninfo("Host=db;Password='canary") ==
        "the quotes around Password in the connection string do not match");
  CHECK(conninfo("host=db password=can ary") == "the connection string has a word that is not key=value");
  CHECK(conninfo("host=db password=can ary=1") == "the connection string has an unknown key");
  CHECK(conninfo("postgres://kim:can%zzary@db") == "the connection string is not a valid URI");
  CHECK(conninfo("postgres://kim:can/ary@db/shop") == "the port in the connection string is not a number");
  CHECK(conninfo("postgres://kim:can@ary@db") ==
        "the host in the connection string is not a name or an address");
}

TEST_CASE("a security key that cannot be honoured is refused") {
  CHECK(conninfo("Host=db;Check Certificate Revocation=true") ==
        "Check Certificate Revocation in the connection string is not supported");
  CHECK(conninfo("Host=db;SSL Mode=Strict") == "SSL Mode in the connection string has an unknown value");
  CHECK(conninfo("SSL Mode=Require;Trust Server Certificate=false") ==
        "SSL Mode=Require does not verify the server, as Trust Server Certificate=false asks");
  CHECK(conninfo("SSL Mode=Require;Trust Server Certificate=true") == "sslmode='require'");
}

TEST_CASE("only valid names enter SQL, and always in quotes") {
  CHECK(QualifiedName::parse("Shop.order_1").quoted() == R"("Shop"."order_1")");
  CHECK(Identifier::from_catalog("a\"b").quoted() == R"("a""b")");
  CHECK_THROWS_WITH(Identifier::parse("a;\nb"), "\"a;?b\" is not a valid name");
  CHECK_THROWS_AS(Identifier::parse(std::string(64, 'a')), Error);
  for (const auto* text : {"", ".", "a.", "a.b.c", "\"a", "\"\"", "\"a\"b", "\"a\"."})
    CHECK_THROWS_AS(QualifiedName::parse(text), Error);
}

TEST_CASE("parameters are numbered across the parts of a statement") {
  const Sql part = Sql("b = ") << Param{};
  const Sql whole = Sql("a = ") << Param{"1"} << " AND " << part;
  CHECK(whole.text() == "a = $1 AND b = $2");
  CHECK(whole.params() == std::vector<std::optional<std::string>>{"1", std::nullopt});
}

TEST_CASE("a server's error becomes one line, with a cause") {
  const auto failure = statement_failure({.message = "column \"x\" does not exist\nmore",
                                          .sqlstate = "42703",
                                          .hint = "Try y.",
                                          .has_position = true},
                                         true);
  CHECK(std::string(failure.what()) == "column \"x\" does not exist");
  CHECK(failure.cause() == Cause::missing_column);
  CHECK(failure.blames_statement());
  CHECK(failure.hint() == "Try y.");
  CHECK(statement_failure({"canceling statement", "57014"}, true).kind() == Failure::Kind::timeout);
  CHECK(statement_failure({"terminating", "57P01"}, false).kind() == Failure::Kind::lost);
  CHECK(statement_failure({"terminating", "57P01"}, false).is_servers_trouble());
  CHECK(statement_failure({"invalid memory alloc request size 7", "XX000"}, true).is(Cause::too_large));
}

TEST_CASE("a server's message counts as outside words unless it can hold names alone") {
  const auto is_withheld = [](ErrorFields fields) {
    fields.message = "said";
    fields.hint = "hinted";
    const Failure failure = statement_failure(fields, true);
    CHECK(failure.reveal().starts_with("said"));
    CHECK((failure.what() == std::string("said")) == (failure.hint() == "hinted"));
    return failure.hint().empty();
  };
  for (const char* code :
       {"22P02", "22003", "22021", "22P05", "54000", "P0001", "42P01", "42601", "XX000", "0A000", "AB123"})
    CHECK(is_withheld({.sqlstate = code}));
  for (const char* code : {"42501", "23505", "57014", "55P03", "40001", "53100", "25006"}) {
    CHECK_FALSE(is_withheld({.sqlstate = code}));
    CHECK(is_withheld({.sqlstate = code, .routine = "exec_stmt_raise", .has_context = true}));
  }
  CHECK_FALSE(is_withheld({.sqlstate = "42P01", .has_position = true}));
  CHECK_FALSE(is_withheld({.sqlstate = "57014", .routine = "ProcessInterrupts", .has_context = true}));

  const auto told = [](const char* message) -> std::string {
    return statement_failure({.message = message, .sqlstate = "42P01", .statement = "TRUNCATE a.gone"}, true)
        .what();
  };
  CHECK(told(R"(relation "a.gone" does not exist)") == R"(relation "a.gone" does not exist)");
  for (const char* message :
       {R"(relation "value")", R"(relation "a"value"gone")", "value", R"(value ")", R"(value "")"})
    CHECK(told(message).find("value") == std::string::npos);
}

}  // namespace
}  // namespace rowcall::pg
