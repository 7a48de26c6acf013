import contextlib
import html
import re
import socket
import sqlite3

import pytest

from conftest import factory
from support.delivering import HOSTILE, assert_nowhere, complaints, deliver, failure_of, outage_of
from support.mail_server import MailServer
from support.ports import HOST

LOGIN = ("rowcall", "canary-password")


@pytest.fixture
def new_mail_server():
    yield from factory(MailServer, MailServer.stop)


@pytest.fixture
def server(new_mail_server):
    return new_mail_server()


def test_each_row_is_one_mail_over_one_connection(db, rowcall, server):
    db.insert("a", "b")
    deliver(rowcall, server.sink(body="Value: {{ v }}"))
    assert [mail.part() for mail in server.mails] == ["Value: a", "Value: b"]
    assert len({mail.client_port for mail in server.mails}) == 1
    mail = server.mails[0]
    assert (mail.sender, mail.recipients) == ("agent@example.com", ["kim@example.com"])
    assert mail.message["Subject"] == "j: insert" and mail.message["Date"].datetime


@pytest.mark.parametrize(
    "value", [HOSTILE + "\n.\n.dot ", "締め切り " * 300 + "=?utf-8?q?x?="], ids=["hostile", "long"]
)
def test_a_value_is_text_in_every_field(db, rowcall, server, value):
    db.insert(value)
    deliver(rowcall, server.sink(subject="{{ v }}", body="{{ v }}", html="<p>{{ v }}</p>"))
    (mail,) = server.mails
    assert mail.raw.isascii() and max(map(len, mail.raw.split(b"\r\n"))) <= 998
    assert mail.message["Subject"].split() == value.split() and "X-Evil" not in mail.message
    assert mail.part() == value.replace("\r\n", "\n")
    assert "<b>" not in mail.part("html") and html.unescape(mail.part("html")[3:-4]) == mail.part()


@pytest.mark.parametrize(
    "name", ['Lee, "K" <evil@example.org>,\r\nBcc: evil@example.org', "Zoë, evil@example.org"]
)
def test_a_name_adds_no_recipient(db, rowcall, server, name):
    db.insert(name)
    deliver(rowcall, server.sink(to="{{ v }} <kim@example.com>"))
    (mail,) = server.mails
    (shown,) = mail.message["To"].addresses
    assert mail.recipients == [shown.addr_spec] == ["kim@example.com"]
    assert shown.display_name.split() == name.split()


def test_a_recipient_is_a_literal_a_column_or_a_list(db, rowcall, server):
    db.execute("CREATE TABLE p (id int PRIMARY KEY, two text, many text[], none text)")
    db.execute("INSERT INTO p VALUES (1, 'a@x.org, b@x.org', '{c@x.org,NULL}', NULL)")
    deliver(
        rowcall,
        server.sink(to="{{ two }}", cc=["{{ many }}", "{{ none }}", "d@x.org"], bcc="e@x.org"),
        table="p",
    )
    (mail,) = server.mails
    assert mail.recipients == [f"{name}@x.org" for name in "abcde"]
    assert (mail.message["To"], mail.message["Cc"]) == ("a@x.org, b@x.org", "c@x.org, d@x.org")
    assert b"e@x.org" not in mail.raw


def test_with_only_bcc_the_mail_is_addressed_to_the_sender(db, rowcall, server):
    db.insert("zoë@example.com")
    deliver(rowcall, server.sink(to=None, bcc="{{ v }}", html="<p>Hello</p>"))
    (mail,) = server.mails
    assert (mail.message["To"], mail.recipients) == ("agent@example.com", ["zoë@example.com"])
    assert [part.get_content_type() for part in mail.message.iter_parts()] == ["text/html"]


def test_attachments_come_from_bytea(db, rowcall, server):
    content = bytes(range(256)) * 1000
    db.execute("CREATE TABLE f (id int PRIMARY KEY, v text, pdf bytea, empty bytea, none bytea)")
    db.execute("INSERT INTO f VALUES (1, '../Übersicht', %s, '', NULL)", content)
    files = {"pdf": "{{ v }}.pdf", "empty": 'a "b".bin', "none": "none"}
    attachments = [{"column": column, "filename": name} for column, name in files.items()]
    deliver(rowcall, server.sink(body="See these.", attachments=attachments), table="f")
    parts = server.mails[0].message.iter_attachments()
    assert [(part.get_filename(), part.get_content_type(), part.get_content()) for part in parts] == [
        (".._Übersicht.pdf", "application/pdf", content),
        ('a "b".bin', "application/octet-stream", b""),
    ]


@pytest.mark.parametrize(
    "value, keys, reason",
    [
        (None, {"to": "{{ v }}"}, "there is no recipient: to, cc and bcc are all empty for this row"),
        ("a@x.org\r\nRSET", {"to": "{{ v }}"}, '"a@x.org RSET" is not an email address'),
        ("a@x.org, b", {"to": "{{ v }}@x.org"}, '"a@x.org, b@x.org" is not an email address'),
        ("gone@x.org", {"to": "{{ v }}"}, "the server refused the mail: 550 no such user (for <gone@x.org>)"),
        (
            "a",
            {"attachments": [{"column": "v", "filename": "a"}]},
            'the attachment\'s column "v" is not bytea',
        ),
    ],
)
def test_a_failure_says_why_and_nobody_gets_the_mail(db, rowcall, server, value, keys, reason):
    db.insert(value)
    server.unknown.add("gone@x.org")
    assert failure_of(rowcall, server.sink(**keys)) == reason
    assert server.mails == []


def test_a_retry_keeps_the_message_id(db, rowcall, server):
    db.insert("a")
    server.script = ["451 try later"]
    assert failure_of(rowcall, server.sink()) == "the server refused the mail: 451 try later"
    rowcall.run("retry", "j")
    rowcall.once()
    assert [
        mail.message["Message-ID"] for mail in server.mails
    ] == [f"<{rowcall.runs()[0]['id']}@out.example.com>"] * 2


def test_a_limit_on_the_mails_of_a_connection_costs_nothing(db, rowcall, server):
    db.insert(*"abcdefg")
    server.most_mails = 3
    deliver(rowcall, server.sink(body="{{ v }}"))
    assert [mail.part() for mail in server.mails] == list("abcdefg")


@pytest.mark.parametrize("reply", ["421 shutting down", "451 too fast", "452 no storage", "530 log in first"])
def test_a_server_that_takes_no_mail_spends_no_try(db, rowcall, server, reply):
    db.insert("a", "b")
    server.mail_refusal = reply
    assert f"the server takes no mail now: {reply[:3]} (" in outage_of(rowcall, server.sink())
    assert rowcall.runs()[0]["error"] == f"the server takes no mail now: {reply}"
    server.mail_refusal = None
    deliver(rowcall, server.sink(body="{{ v }}"))
    assert [mail.part() for mail in server.mails] == ["a", "b"]


def test_a_421_after_the_content_spends_no_try(db, rowcall, server):
    db.insert("a")
    server.script = ["421 shutting down"]
    assert "no mail now: 421" in outage_of(rowcall, server.sink())


def test_more_recipients_than_the_server_takes_at_once_each_get_one_copy(db, rowcall, server):
    people = [f"p{n}@x.org" for n in range(250)]
    db.insert(", ".join(people))
    server.most_recipients = 100
    server.unknown.add(people[220])
    assert failure_of(rowcall, server.sink(to="{{ v }}")) == (
        "the server refused the mail for 1 of its recipients: 550 no such user (for <p220@x.org>)"
    )
    assert not any(b"<p1@x.org>" in each.read_bytes() for each in rowcall.folder.glob("rowcall.db*"))
    server.unknown.clear()
    rowcall.run("retry", "j")
    rowcall.once()
    assert [mail.recipients for mail in server.mails] == [
        people[:100],
        people[100:200],
        people[200:220] + people[221:],
        [people[220]],
    ]
    assert len({mail.message["Message-ID"] for mail in server.mails}) == 1


@pytest.mark.state_file
def test_those_whom_an_older_release_has_served_get_no_second_copy(db, rowcall, server):
    db.insert("a@x.org, b@x.org")
    server.unknown.add("b@x.org")
    failure_of(rowcall, server.sink(to="{{ v }}"))
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state, state:
        assert state.execute("UPDATE memories SET value = ?", [b"<a@x.org>"]).rowcount == 1
    server.unknown.clear()
    rowcall.run("retry", "j")
    rowcall.once()
    assert [mail.recipients for mail in server.mails] == [["a@x.org"], ["b@x.org"]]


@pytest.mark.parametrize(
    "host, path, greeting",
    [
        ("agent.example.com", "", r"agent\.example\.com"),
        ("localhost", "", r"\[127\.0\.0\.1\]|localhost\..+"),
        ("localhost", "/chosen.example.com", r"chosen\.example\.com"),
    ],
)
def test_the_greeting_has_a_full_name_or_an_address(db, rowcall, server, host, path, greeting):
    db.insert("a")
    rowcall.command[:0] = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    deliver(rowcall, server.sink(url=server.url + path))
    assert re.fullmatch(greeting, server.mails[0].greeting)


def test_no_answer_to_the_mail_is_a_time_out_that_spares_the_next(db, rowcall, server):
    db.insert("a", "b")
    server.script = [None]
    assert failure_of(rowcall, server.sink(timeout="1s")) == "timed out after 1s"
    assert len({mail.client_port for mail in server.mails}) == 2


def test_a_server_that_is_down_or_silent_is_unreachable(db, rowcall, server):
    db.insert("a")
    server.stop()
    assert "Failed to connect" in outage_of(rowcall, server.sink())
    with socket.create_server((HOST, server.port)):
        assert "no connection after 300ms" in outage_of(rowcall, server.sink(timeout="300ms"))
    server.start()
    deliver(rowcall, server.sink())
    assert len(server.mails) == 1


@pytest.mark.parametrize("mode", ["tls", "starttls"])
def test_login_needs_verified_tls_and_the_right_password(db, rowcall, new_mail_server, ca, mode):
    db.insert("a")
    server = new_mail_server(login=LOGIN, **{mode: ca.server_context()})
    sink = server.sink(username=LOGIN[0], password={"secret": "smtp"})
    rowcall.secret("smtp", "canary-wrong")
    assert "SSL certificate problem" in outage_of(rowcall, sink)
    assert server.logins == []

    sink["ca_file"] = ca.file
    assert "Login denied: 535" in outage_of(rowcall, sink)
    assert complaints(rowcall, sink)[0].startswith("cannot connect: Login denied: 535")
    assert_nowhere(rowcall, "canary")

    rowcall.secret("smtp", LOGIN[1])
    assert complaints(rowcall, sink) == []
    deliver(rowcall, sink)
    assert [mail.encrypted for mail in server.mails] == [True]


def test_a_password_is_never_sent_in_the_clear(db, rowcall, new_mail_server):
    db.insert("a")
    server = new_mail_server(login=LOGIN)
    assert "STARTTLS not supported" in outage_of(rowcall, server.sink(username=LOGIN[0], password=LOGIN[1]))
    assert server.logins == []


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"url": "smtp://{{ v }}"}, "url: a template cannot pick the server"),
        ({"url": "localhost:25"}, "url: it must start with smtp:// or smtps://"),
        ({"to": []}, "there is no recipient"),
        ({"to": "owner"}, 'to: "owner" is not an email address'),
        ({"to": "{{ v }}, b@x.org"}, "to: a string with a template is one recipient"),
        ({"from": "rowcall"}, 'from: "rowcall" is not an email address'),
        ({"username": "kim"}, "password is missing"),
    ],
)
def test_an_unsafe_or_useless_setting_is_refused(offline, keys, complaint):
    offline.secret("shop-db", "dbname=unused")
    sink = {"type": "email", "url": "smtp://localhost", "from": "a@x.org", "to": "b@x.org"}
    assert complaints(offline, sink | keys, "--offline") == [complaint]


def test_the_example(db, rowcall, new_mail_server, ca):
    server = new_mail_server(starttls=ca.server_context(), login=LOGIN)
    db.execute("CREATE TABLE tasks (id int PRIMARY KEY, title text, owner_email text, deadline date)")
    db.execute("INSERT INTO tasks VALUES (1, 'Q&A', 'kim@example.com', '2030-01-10')")
    rowcall.secret("smtp-password", LOGIN[1])
    rowcall.use_example(
        "email.toml", {'"smtp://mail.example.com:587"': f'"{server.url}"\nca_file = "{ca.file}"'}
    )
    rowcall.once()
    db.execute("UPDATE tasks SET deadline = '2030-02-20'")
    rowcall.once()
    (mail,) = server.mails
    assert (mail.recipients, mail.message["Subject"]) == (["kim@example.com"], "New deadline for Q&A")
    assert mail.part() == 'The deadline of "Q&A" has moved from 2030-01-10 to 2030-02-20.\n'
    page = "<p>The deadline of <b>Q&amp;A</b> has moved from 2030-01-10 to <b>2030-02-20</b>.</p>\n"
    assert mail.part("html") == page
