"""Comparing what the sink got with the table."""

import collections
import contextlib
import json
from decimal import Decimal


def table_rows(db):
    """By tag, as the agent would render them."""
    rows = (json.loads(text, parse_float=Decimal) for text in db.column("SELECT to_json(y)::text FROM y"))
    return {row["tag"]: row for row in rows}


def is_version_of(sent, row):
    """An insert shows the note as it was when the row was read, so with any number of edits."""
    return sent | {"note": sent["note"].rstrip("+")} == row | {"note": row["note"].rstrip("+")}


def brief(tags):
    tags = sorted(tags)
    return f"{len(tags)} rows, with tags {', '.join(map(str, tags[:12]))}{', ...' * (len(tags) > 12)}"


class Oracle:
    """Made at the job's start."""

    def __init__(self, db, output_file):
        self.db, self.output_file = db, output_file
        self.old = set(table_rows(db))
        self.revived = set()  # Old rows whose delete was lost. They may fire, as new ones.
        self.kills = 0
        self.rewinds = []  # For each time that the server went back, the first tag written afterwards.

    @contextlib.contextmanager
    def watching_for_revivals(self):
        """Around a fault that can undo deletes."""
        deleted = self.old - table_rows(self.db).keys() - {row["tag"] for _, row in self.events()}
        yield
        self.revived |= deleted & table_rows(self.db).keys()

    def events(self):
        """Pairs of an event's id and its row. A kill may leave half a line, whose event is sent again."""
        lines = self.output_file.read_bytes().split(b"\n")[:-1] if self.output_file.exists() else []
        pairs = []
        for line in lines:
            with contextlib.suppress(*[json.JSONDecodeError] * bool(self.kills)):
                pairs.append(json.loads(line, parse_float=Decimal))
        return pairs

    def due(self):
        return {tag: row for tag, row in table_rows(self.db).items() if tag not in self.old}

    def missing(self):
        due = self.due()
        arrived = {row["tag"] for _, row in self.events() if is_version_of(row, due.get(row["tag"], row))}
        return due.keys() - arrived

    def complaints(self, status, rolled_back):
        """Yields each way in which the promise is broken, given the job's final status."""
        if status["state"] == "stopped":
            if not self.rewinds:
                yield f"the job stopped, though the server never went back: {status['error']}"
            if not status["error"] or not all(word in (status["hint"] or "") for word in ("reset", "--to")):
                yield f"the job stopped without a reason or a cure: {status['error']}; {status['hint']}"
        else:
            if status["state"] != "ok":
                yield f"the job is {status['state']}: {status['error']}"
            if missing := self.missing():
                yield f"never arrived: {brief(missing)}"

        events = self.events()
        ids_of_tag, tags_of_id = collections.defaultdict(set), collections.defaultdict(set)
        for event, row in events:
            ids_of_tag[row["tag"]].add(event)
            tags_of_id[event].add(row["tag"])

        def allowed_ids(tag):
            return 1 + sum(tag < first_after for first_after in self.rewinds)

        wrong = {
            "fired, though there at the start": ids_of_tag.keys() & (self.old - self.revived),
            "fired, though rolled back": ids_of_tag.keys() & rolled_back,
            "came under too many ids": {tag for tag, ids in ids_of_tag.items() if len(ids) > allowed_ids(tag)},
            "share an id with another row": {tag for tags in tags_of_id.values() if len(tags) > 1 for tag in tags},
        }
        yield from (f"{what}: {brief(tags)}" for what, tags in wrong.items() if tags)
        if not self.kills and len(events) > len(tags_of_id):
            yield f"{len(events) - len(tags_of_id)} events were repeated, though the agent was never killed"
