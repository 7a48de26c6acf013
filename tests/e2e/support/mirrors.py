"""What the tests of mirrors share."""


def rows(db, table):
    return db.column(f"SELECT r::text FROM {table} r ORDER BY 1")


def said(rowcall, *command, code=0):
    done = rowcall.run(*command, code=code)
    return done.stdout + done.stderr
