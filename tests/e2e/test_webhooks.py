"""POST /jobs/NAME/fire"""

import ctypes
import gzip
import os
import select
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import wait_for_value, wait_until

TOKEN = "hook-%41-sécret"
FIRE = "/jobs/j/fire"
MIB = 1 << 20


def configure(offline, web, sink=None, **keys):
    jobs = {
        "j": {"webhook_token": TOKEN, "sinks": ["out"]} | keys,
        "ticks": {"schedule": "0 0 29 2 *", "sinks": ["out"]},
    }
    sinks = {"out": sink or offline.file_sink()}
    offline.configure(agent=web.agent(), databases={}, jobs=jobs, sinks=sinks)


@pytest.fixture
def agent(offline, web):
    configure(offline, web)
    offline.start()
    return offline


def fire(web, body, key=None, **headers):
    return web.post(FIRE, body, token=TOKEN, headers=headers | ({"Idempotency-Key": key} if key else {}))


def brotli(data):
    packed = ctypes.create_string_buffer(len(data) + 1024)
    size = ctypes.c_size_t(len(packed))
    quality, window, mode = 4, 22, 0
    encode = ctypes.CDLL("libbrotlienc.so.1").BrotliEncoderCompress
    assert encode(quality, window, mode, ctypes.c_size_t(len(data)), data, ctypes.byref(size), packed)
    return packed.raw[: size.value]


def head_with(*lines, token=TOKEN):
    first = [f"POST {FIRE} HTTP/1.1", "Host: agent", f"Authorization: Bearer {token}"]
    return "\r\n".join([*first, *lines, "", ""]).encode()


def test_the_example(offline, web):
    offline.use_example("webhook.toml", {"127.0.0.1:9464": web.address})
    offline.secret("console-token", "for-people")
    offline.secret("payments-token", "for-payments\n")
    offline.start()
    bodies = [{"order": 16, "status": "open"}, {"order": 17, "status": "paid"}]
    skipped, paid = (web.post("/jobs/payments/fire", body, token="for-payments").json["id"] for body in bodies)
    wait_for_value(lambda: offline.rows("payments.jsonl"), [{"id": paid, "order": 17}])
    assert [run["status"] for run in offline.runs("--id", skipped)] == ["skipped"]
    assert web.post("/jobs/payments/fire", {}, token="for-people").status == 401
    assert web.get("/api/status", token="for-payments").status == 401
    offline.advance_clock(86400)
    assert web.get("/healthz").status == 200


@pytest.mark.parametrize("label", ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"])
def test_the_body_becomes_the_row_with_every_digit(agent, web, label):
    long = "x" * 10_000
    body = f'{{\r\n "n": 123456789012345678901234567890.10,\r\n "v": "{long}"\r\n}}\r\n'
    assert fire(web, body, **{"Content-Type": label}).status == 202
    agent.wait_for_values([long])
    assert agent.output_file.read_text() == f'{{"n":123456789012345678901234567890.10,"v":"{long}"}}\n'


def test_a_job_with_a_table_takes_webhooks_too(db, rowcall, web):
    body = {"source": "{{ trigger.source }}", "table": "{{ trigger.collection }}", "id": "{{ trigger.record_id }}"}
    rowcall.configure_job(rowcall.file_sink(body=body), web.agent(), webhook_token=TOKEN)
    rowcall.once()
    rowcall.start()
    fire(web, {"id": 7})
    wait_for_value(rowcall.rows, [{"source": "webhook", "table": "t", "id": 7}])


def test_an_accepted_event_and_its_key_survive_a_pause_and_a_kill(agent, web):
    agent.run("pause", "j")
    agent.stop()
    agent.start()
    first = fire(web, {"v": "a"}, "key")
    assert first.status == 202
    agent.kill()
    assert agent.rows() == []
    agent.start()
    assert fire(web, {"v": "again"}, "key").json == first.json
    fire(web, {"v": "b"}, "k%65y")
    agent.run("resume", "j")
    agent.wait_for_values("ab")


@pytest.mark.concurrent
def test_repeats_at_the_same_time_make_one_event(agent, web):
    with ThreadPoolExecutor(20) as pool:
        ids = set(pool.map(lambda n: fire(web, {"v": n % 25}, f"key{n % 25}").json["id"], range(100)))
    assert len(ids) == agent.job_status("j")["events"] == 25
    wait_for_value(lambda: sorted(agent.values()), list(range(25)))


def test_only_the_jobs_token_opens_it(agent, web):
    for header in [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}"]:
        answer = web.post(FIRE, {}, headers={"Authorization": header.encode()} if header else {})
        assert answer.refusal == (401, "the token is missing or wrong")
        assert answer.headers["WWW-Authenticate"] == "Bearer"
    for job in ["ticks", "missing", ""]:
        assert web.post(f"/jobs/{job}/fire", {}, token=TOKEN).refusal == (404, "no job of this name takes webhooks")
    assert web.get(FIRE, token=TOKEN).refusal == (405, "this address takes only POST")
    assert fire(web, {}, Origin="http://elsewhere.example").refusal == (403, "requests from other sites are refused")
    assert agent.job_status("j")["events"] == 0
    assert web.post(FIRE, {}, headers={"authorization": f"bearer  {TOKEN} ".encode()}).status == 202


def test_a_job_that_is_left_out_takes_none(offline, web):
    configure(offline, web)
    offline.start("--job", "ticks")
    assert fire(web, {}).status == 404


def test_a_reload_changes_the_token(agent, web):
    configure(agent, web, webhook_token="the-new-one")
    assert agent.reload()
    assert fire(web, {}).status == 401
    assert web.post(FIRE, {}, token="the-new-one").status == 202


def test_a_bad_body_is_refused(agent, web):
    assert fire(web, "").refusal == (400, "the body is empty")
    assert fire(web, "[1]").refusal == (400, "the body is a JSON array, not an object")
    for body in ['{"v": ', "{} {}", b'{"v": "\xff"}', '{"v":' + "[" * 100_000]:
        assert fire(web, body).status == 400
    assert fire(web, {}, "k" * 256).refusal == (400, "the Idempotency-Key is longer than 255 bytes")
    head = f"POST {FIRE} HTTP/1.1\r\nHost: agent\r\nAuthorization: Bearer {TOKEN}\r\n"
    with web.connect(f"{head}\r\n".encode()) as without_length:
        assert b"the body is empty" in without_length.makefile("rb").read()
    with web.connect(f"{head}Content-Length: 9\r\n\r\n{{}}".encode()) as cut_short:
        cut_short.shutdown(1)
        assert cut_short.recv(12) == b"HTTP/1.1 400"
    assert agent.job_status("j")["events"] == 0


@pytest.mark.parametrize(
    "send",
    [
        fire,
        lambda web, body: fire(web, (body[at : at + 5000] for at in range(0, len(body), 5000))),
        lambda web, body: fire(web, gzip.compress(body), **{"Content-Encoding": "gzip"}),
        lambda web, body: fire(web, zlib.compress(body), **{"Content-Encoding": "deflate"}),
        lambda web, body: fire(web, brotli(body), **{"Content-Encoding": "br"}),
    ],
    ids=["plain", "chunked", "gzip", "deflate", "brotli"],
)
def test_a_body_may_be_one_mebibyte(agent, web, send):
    for size in (MIB + 1, 20 * MIB):
        assert send(web, b"{}".ljust(size)).refusal == (413, "the body is larger than 1 MiB")
    assert send(web, b'{"v": "fits"}'.ljust(MIB)).status == 202
    agent.wait_for_values(["fits"])


def test_a_body_that_does_not_decompress_is_refused(agent, web):
    for encoding, compress in [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli)]:
        for body in [b"{}", compress(b'{"v": "a"}')[:-1]]:
            answer = fire(web, body, **{"Content-Encoding": encoding})
            assert answer.refusal == (400, f"the body is not valid {encoding}")
    assert agent.job_status("j")["events"] == 0


def test_the_body_is_asked_for_only_if_the_token_and_length_are_right(agent, web):
    for token, length, status in [("wrong", 2, b"401"), (TOKEN, MIB + 1, b"413")]:
        with web.connect(head_with(f"Content-Length: {length}", "Expect: 100-continue", token=token)) as refused:
            assert refused.recv(12) == b"HTTP/1.1 " + status
    assert web.post(FIRE, b" " * 20 * MIB, token="wrong").status == 401
    with web.connect(head_with("Content-Length: 2", "Expect: 100-continue")) as invited:
        answers = invited.makefile("rb")
        assert answers.readline() == b"HTTP/1.1 100 Continue\r\n"
        invited.sendall(b"{}")
        assert b"HTTP/1.1 202" in answers.read()
    assert agent.job_status("j")["events"] == 1


def test_a_body_that_drips_is_refused(agent, web):
    with web.connect(head_with(f"Content-Length: {MIB}") + b"{}") as dripping:
        wait_until(lambda: dripping.send(b" ") and select.select([dripping], [], [], 0)[0], "the refusal")
        assert dripping.recv(12) == b"HTTP/1.1 400"
    assert agent.job_status("j")["events"] == 0


def test_a_full_backlog_asks_the_sender_to_come_back(offline, web, receiver):
    receiver.respond = lambda request: receiver.hold()
    configure(offline, web, receiver.sink(), max_backlog="1kB")
    offline.start()
    first = fire(web, {"v": "x" * 2000}, "first")
    refused = fire(web, {"v": "second"}, "second")
    assert refused.refusal == (503, "the job's backlog has reached max_backlog")
    assert refused.headers["Retry-After"] == "30"
    assert fire(web, {}, "first").json == first.json
    receiver.release()
    wait_for_value(lambda: fire(web, {"v": "second"}, "second").status, 202)
    wait_for_value(receiver.values, ["x" * 2000, "second"])


def test_a_nearly_full_disk_asks_the_sender_to_come_back(offline, web, small_disk):
    configure(offline, web)
    offline.start()
    with open(small_disk / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - 2_000_000)
    assert fire(web, {"v": "a"}).refusal == (503, "the agent's disk is nearly full")
    (small_disk / "filler").unlink()
    assert fire(web, {"v": "b"}).status == 202
    offline.wait_for_values("b")
