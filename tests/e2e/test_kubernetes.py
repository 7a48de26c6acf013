"""conf/kubernetes.yaml, with the test in the kubelet's place: it mounts the volumes and runs the commands."""

import itertools
import os

import pytest
import yaml

from support import BINARY, ROOT
from support.waiting import wait_for_value, wait_until
from support.web import Web

MANIFEST = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "conf/kubernetes.yaml").read_text())}
CONFIG = MANIFEST["ConfigMap"]["data"]["rowcall.toml"]
GENERATIONS = itertools.count()


def project(folder, files):
    """Updates a volume as the kubelet does: each file is a link through ..data, and only that link is swapped."""
    generation = folder / f"..{next(GENERATIONS)}"
    generation.mkdir(parents=True)
    for name, text in files.items():
        (generation / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(generation.name)
    (folder / "..data_tmp").replace(folder / "..data")


class Pod:
    def __init__(self, kind, host, secrets, url):
        (self.container,) = MANIFEST[kind]["spec"]["template"]["spec"]["containers"]
        self.host, self.web = host, Web()
        self._mounts = {each["name"]: each["mountPath"] for each in self.container["volumeMounts"]}
        project(host.folder / "mounted-secrets", secrets)
        self.send_to(url)
        host.environment["ROWCALL_CONFIG"] = str(host.folder / "config/rowcall.toml")

    def send_to(self, url):
        edits = {
            f'"{self._mounts["secrets"]}"': f'"{self.host.folder}/mounted-secrets"',
            f'":{MANIFEST["Service"]["spec"]["ports"][0]["port"]}"': f'"{self.web.address}"',
            "https://erp.example.com/orders": url,
        }
        text = CONFIG
        for old, new in edits.items():
            assert old in text
            text = text.replace(old, new)
        project(self.host.folder / "config", {"rowcall.toml": text})

    def complete(self):
        self.host.environment["PATH"] = f"{BINARY.parent}:{os.defpath}"
        self.host.command = self.container["command"]
        self.host.run()

    def passes(self, probe):
        return self.web.get(self.container[probe]["httpGet"]["path"]).status == 200


@pytest.fixture
def new_pod(fleet, db, state_db, receiver):
    db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, v text)")
    secrets = {"ops-db": state_db.dsn("writer"), "shop-db": db.dsn()}
    return lambda kind: Pod(kind, fleet.add_host(), secrets, receiver.url)


def test_only_the_job_makes_a_state_and_the_replicas_then_stand_in_for_each_other(new_pod, db, state_db, receiver, new_receiver):
    def order(value):
        db.execute("INSERT INTO orders (v) VALUES (%s)", value)

    pods = [new_pod("Deployment") for _ in range(MANIFEST["Deployment"]["spec"]["replicas"])]
    assert "require_state is set" in pods[0].host.run("run", code=1).stderr
    new_pod("Job").complete()
    order("a")
    new_pod("Job").complete()  # It may be tried again.
    for pod in pods:
        pod.host.start()
        assert pod.passes("livenessProbe")
        wait_until(lambda: pod.passes("readinessProbe"), "readiness")
    order("b")
    wait_for_value(receiver.values, ["a", "b"])

    other = new_receiver()
    for pod in pods:
        pod.send_to(other.url)
    for pod in pods:
        pod.host.service.wait_for_log("configuration reloaded")
    pods[0].host.stop()
    order("c")
    wait_for_value(other.values, ["c"])

    pods[1].host.stop()
    state_db.execute("DROP SCHEMA rowcall CASCADE")
    assert "require_state is set" in pods[0].host.run("run", code=1).stderr


def test_the_manifest_names_this_versions_image(offline):
    images = {MANIFEST[kind]["spec"]["template"]["spec"]["containers"][0]["image"] for kind in ("Job", "Deployment")}
    assert images == {offline.run("--version").stdout.strip().replace(" ", ":")}
