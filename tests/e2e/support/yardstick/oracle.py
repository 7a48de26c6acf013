"""Judging a job's events by the table.

The oracle is shown the table after each commit, and the job after each edit. It cannot know at which of those moments
the agent read a row. So it accepts a row's events if there are *some* moments, the last among them, such that the
differences between the row's versions at those moments are exactly these events.
"""

import collections
import contextlib
import functools
import json
from decimal import Decimal
from typing import NamedTuple

from support.yardstick.migrations import by_identity

EXCLUDED = "secret"


class Job(NamedTuple):
    """What an edit can change. Columns are given by identity."""

    cursor: str | None
    events: tuple
    levels: tuple | None  # The values of `level` that pass `where`.
    columns: tuple | None

    @property
    def has_copy(self):
        return self.events != ("insert",)

    def passes(self, row):
        return row is not None and (self.levels is None or row["level"] in self.levels)


class View(NamedTuple):
    """One row, or None for its absence, as a poll would have seen it after a step."""

    row: dict | None
    job: Job
    rewinds: int  # How often the server has gone back.
    copying: bool  # The first copy may not have reached the row.
    step: int


class Event(NamedTuple):
    kind: str
    old: dict
    new: dict


def parse(text):
    return json.loads(text, parse_float=Decimal)


def unlike(row, other):
    """The values of `row` that `other` does not have. Either may be None."""
    return row and {column: value for column, value in row.items() if (other or {}).get(column, ...) != value}


class Oracle:
    """Made at the job's start, with the table as it is then."""

    def __init__(self, db, table, output_file, job, step):
        self.db, self.table, self.output_file = db, table, output_file
        self.job = job
        self.rewinds = 0
        self.judged = collections.Counter()
        self._parse_row = functools.cache(self._parse_row)
        self._moments = []  # Since the last verdict. Each is the rows by key, and the rest of a View.
        self._events = {}  # By id, in their order.
        self._read = self._accepted = self.repeats = 0
        self.observe(step)
        self._old_rows = {row["tag"]: row for row in self._moments[0][0].values()}
        self._known_tags = set(self._old_rows)

    def _key(self, row):
        return tuple(row.get(column) for column in self.table.key_columns)

    def _parse_row(self, text):
        row = by_identity(parse(text))
        return self._key(row), row

    def observe(self, step):
        rows = dict(map(self._parse_row, self.db.column("SELECT to_json(y)::text FROM y")))
        self._moments.append((rows, self.job, self.rewinds, False, step))

    def begins_by_copying(self):
        """Writes will come before the first copy is whole."""
        rows, job, rewinds, _, step = self._moments[0]
        self._moments[0] = (rows, job, rewinds, True, step)

    # What may fire between two views of a row

    def _watched(self, job, row):
        named = row.keys() if job.columns is None else {*job.columns, *self.table.key_columns, job.cursor}
        return row.keys() & named - {EXCLUDED}

    def _value(self, row, column):
        """A column that was added later counts as if it had always had its default."""
        return row.get(column, self.table.columns.defaults.get(column))

    def _kinds_without_copy(self, job, seen, now):
        old, new = seen.row, now.row
        if not job.passes(new):
            return {None}
        if old is None or old["tag"] != new["tag"]:
            is_back = new["tag"] in self._known_tags  # The server lost its delete.
            return {"insert", None} if is_back else {"insert"}
        has_moved = old.get(job.cursor) != new.get(job.cursor)
        at_start = self._old_rows.get(new["tag"])
        is_reread = seen.rewinds < now.rewinds and (not at_start or at_start.get(job.cursor) != new.get(job.cursor))
        return {"insert", None} if has_moved or is_reread else {None}

    def _kinds_with_copy(self, job, seen, now, was_in, is_in):
        if was_in and is_in:
            changed = {column for column, value in now.row.items() if self._value(seen.row, column) != value}
            fires = [changed & self._watched(each.job, now.row) - {each.job.cursor} for each in (seen, now)]
            kinds = {"update"} if fires[0] & fires[1] else {"update", None} if fires[0] | fires[1] else {None}
        else:
            kinds = {"insert" if is_in else "delete" if was_in else None}
        if self._is_unseen(seen, now) and self._was_written(seen, now):
            # Without the old version, an insert and an update look alike, and a row that is gone leaves no trace.
            asked_for = {"insert", "update"}.intersection(job.events) if is_in else {None}
            return {kind if kind in job.events else None for kind in kinds} | asked_for
        return {kind if kind in job.events else None for kind in kinds}

    def _is_unseen(self, seen, now):
        """Whether the job may have had no copy of the older version."""
        widened = seen.row is not None and not seen.job.passes(seen.row) and now.job.passes(seen.row)
        return seen.copying or not seen.job.has_copy or widened

    def _was_written(self, seen, now):
        if seen.row is None or now.row is None:
            return seen.row is not now.row
        columns = now.row.keys() | seen.row.keys()
        return any(self._value(seen.row, column) != self._value(now.row, column) for column in columns)

    def _kinds(self, seen, now):
        """None stands for no event. Across an edit, the change may have come before it or after it."""
        kinds = set()
        for job in {seen.job, now.job}:
            if job.has_copy:
                kinds |= self._kinds_with_copy(job, seen, now, job.passes(seen.row), job.passes(now.row))
            else:
                kinds |= self._kinds_without_copy(job, seen, now)
        if seen.job.levels != now.job.levels and now.job.has_copy and self._was_written(seen, now):
            kinds |= self._kinds_with_copy(now.job, seen, now, seen.job.passes(seen.row), now.job.passes(now.row))
        return kinds

    def _has_right_values(self, event, seen, now):
        if event.kind != "delete":
            before, after = (self._watched(view.job, now.row) for view in (seen, now))
            if not before & after <= event.new.keys() <= before | after or not event.new.items() <= now.row.items():
                return False
        if event.kind == "insert" or not event.old:
            return not event.old and (event.kind == "insert" or self._is_unseen(seen, now))
        if seen.row is None or EXCLUDED in event.old:
            return False
        kept = self._watched(seen.job, seen.row) & self._watched(now.job, seen.row)
        dropped = self.table.columns.defaults.keys() - self.table.columns.names.keys()
        return all(event.old.get(column) == seen.row[column] for column in kept - (dropped - event.old.keys()))

    def _explains(self, views, events, to_the_end):
        """reached[n] has each number of the events that reads up to one of views[n] can have given."""
        reached = [{0}]
        for now in views[1:]:
            counts = set()
            for seen, before in zip(views, reached):
                kinds = self._kinds(seen, now) if before else ()
                for count in before:
                    counts |= {count} if None in kinds else set()
                    if count < len(events) and events[count].kind in kinds:
                        counts |= {count + 1} if self._has_right_values(events[count], seen, now) else set()
            reached.append(counts)
        return len(events) in (reached[-1] if to_the_end else set().union(*reached))

    # The verdict

    def _read_events(self, may_be_torn):
        """A kill may leave half a line, whose event is sent again."""
        lines = self.output_file.read_bytes().split(b"\n")[:-1] if self.output_file.exists() else []
        for line in lines[self._read :]:
            with contextlib.suppress(*[json.JSONDecodeError] * may_be_torn):
                sent = parse(line)
                event = Event(sent["event"], by_identity(sent["data"]["oldData"]), by_identity(sent["data"]["newData"]))
                self.repeats += sent["id"] in self._events
                first = self._events.setdefault(sent["id"], event)
                assert first == event, f"two events share an id: {first} and {event}"
        self._read = len(lines)

    def _views(self, key):
        views = []
        for rows, *rest in self._moments:
            view = View(rows.get(key), *rest)
            if not views or views[-1][:3] != view[:3]:
                views.append(view)
        return views

    def complaints(self, killed, to_the_end=True):
        """Each row whose events are wrong. Without `to_the_end`, the job need not have caught up."""
        self._read_events(killed)
        events = collections.defaultdict(list)
        for event in list(self._events.values())[self._accepted :]:
            events[self._key(event.new or event.old)].append(event)
        keys = set(events).union(*(rows for rows, *_ in self._moments))
        wrong = [key for key in keys if not self._explains(self._views(key), events[key], to_the_end)]
        found = [self._story(key, events[key]) for key in sorted(wrong, key=str)[:1]]
        found += [f"and {len(wrong) - 1} more rows, of {len(keys)}"] * (len(wrong) > 1)
        return found + [f"{self.repeats} events were repeated without a kill"] * (self.repeats > 0 and not killed)

    def _story(self, key, events):
        def text(row, earlier=None):
            """Leaves out what is as before."""
            news = unlike(row, earlier) or {}
            return " ".join(f"{column}={value}" for column, value in news.items()) or ("the same" if row else "none")

        views = self._views(key)
        lines = [f"the events of the row {key} do not fit it:"]
        for earlier, view in zip([None, *(view.row for view in views)], views):
            lines.append(f"    after step {view.step}: {text(view.row, earlier)}")
        lines += [f"    got {event.kind}: {text(event.old)} -> {text(event.new, event.old)}" for event in events]
        return "\n".join(lines + ["    got no event"] * (not events))

    def accept(self):
        """The job has read every row as it is now, and there is no complaint."""
        self.judged.update(f"{event.kind}s" for event in list(self._events.values())[self._accepted :])
        self._accepted = len(self._events)
        self._known_tags.update(row["tag"] for rows, *_ in self._moments for row in rows.values())
        rows, job, rewinds, _, step = self._moments[-1]
        self._moments = [(rows, job, rewinds, False, step)]
