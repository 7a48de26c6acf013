"""The example of a search index. scripts/compat runs it against a real OpenSearch."""

import contextlib

import pytest

from support.search import start_search


@pytest.fixture
def search():
    with contextlib.closing(start_search()) as server:
        yield server


def test_the_index_follows_the_table_and_only_a_refused_row_fails(db, rowcall, search):
    def indexed():
        return {int(id): document["name"] for id, document in search.documents().items()}

    db.execute("""
        CREATE TABLE products (id bigserial PRIMARY KEY, name text, attributes jsonb,
                               updated_at timestamptz DEFAULT now());
        INSERT INTO products (name, attributes)
            SELECT E'Größe\\n' || n, jsonb_build_object('weight', n) FROM generate_series(1, 20) AS n;
        UPDATE products SET attributes = '{"weight": "heavy"}' WHERE id = 7
    """)
    rowcall.secret("search-login", "a2ltOnBhc3N3b3Jk")
    rowcall.use_example("search-index.toml", {"https://search.example.com:9200": search.url})
    rowcall.run("check")
    rowcall.once(code=1)
    while rowcall.sink_status()["pending"]:
        rowcall.advance_clock(86400)
        rowcall.once(code=1)
    (failed,) = rowcall.runs("--status", "failed")
    assert "`expect` does not hold" in failed["error"] and "mapper_parsing_exception" in failed["error"]
    assert rowcall.sink_status()["delivered"] == 19
    assert indexed() == dict(db.execute("SELECT id, name FROM products WHERE id <> 7"))

    db.execute("""
        UPDATE products SET attributes = '{"weight": 9.5}', updated_at = now() WHERE id = 7;
        UPDATE products SET name = 'renamed', updated_at = now() WHERE id = 2;
        DELETE FROM products WHERE id IN (3, 20)
    """)
    rowcall.once()
    assert indexed() == dict(db.execute("SELECT id, name FROM products"))
    assert search.documents()["7"]["attributes"] == {"weight": 9.5}
