"""What the tests of mirrors share."""

from support.actions import DATABASES


def rows(db, table):
    return db.column(f"SELECT r::text FROM {table} r ORDER BY 1")


def said(rowcall, *command, code=0):
    done = rowcall.run(*command, code=code)
    return done.stdout + done.stderr


def write_as_replica(db, rowcall):
    """Lets the sinks log in as a role that may set session_replication_role."""
    rowcall.secret("shop-db-writer", db.dsn("admin"))


def create_twice(db, ddl):
    """Runs the DDL in the schema `shop`, and again in `copy`."""
    for schema in ("shop", "copy"):
        db.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}, public; {ddl}; RESET search_path")


def mirror_schema(rowcall, tables=None, sink=None, **keys):
    """Mirrors `shop` into `copy` with one try for each run: as the job `j`, or as a job for each of the tables."""
    job = rowcall.job(database="shop", cursor=None, events="*", start="beginning") | keys
    names = {table: f"shop.{table}" for table in tables} if tables else {"j": "shop.*"}
    sink = {"type": "sql", "database": "out", "mirror": "copy.*", "retry": []} | (sink or {})
    jobs = {name: job | {"table": table} for name, table in names.items()}
    rowcall.configure(databases=DATABASES, jobs=jobs, sinks={"out": sink})


def contents(db, schema):
    """The rows of each table that `shop` has, in this schema."""
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'shop' ORDER BY 1")
    return {table: rows(db, f"{schema}.{table}") for table in tables}
