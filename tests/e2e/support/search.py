"""An index `products` that takes OpenSearch's bulk API, and whose mapping wants `attributes.weight` a number."""

import json
import os
import shutil
import subprocess
import urllib.request
from pathlib import Path

from support.ports import HOST, free_port, is_listening
from support.receiver import Receiver, Reply
from support.unprivileged import give_to_server, server_folder, server_user
from support.waiting import PATIENCE, wait_until


def start_search():
    """The OpenSearch in the conda environment $ROWCALL_TEST_OPENSEARCH, or else a stand-in."""
    prefix = os.environ.get("ROWCALL_TEST_OPENSEARCH")
    return OpenSearch(Path(prefix)) if prefix else StandIn()


def apply_bulk(request, index, documents, refuses):
    """Does to `documents` what the request asks, unless `refuses(id, document)`. A delete has None as its document."""
    form = (request.path, request.headers["Content-Type"], request.body[-1:])
    if form != (f"/{index}/_bulk", "application/x-ndjson", b"\n"):
        return 400
    items = []
    lines = map(json.loads, request.body.splitlines())
    for line in lines:
        ((action, target),) = line.items()
        items.append({action: (result := dict(target))})
        document = None if action == "delete" else next(lines)
        if refuses(target["_id"], document):
            result["error"] = {"type": "mapper_parsing_exception"}
        elif document:
            documents[target["_id"]] = document
        else:
            documents.pop(target["_id"], None)
    errors = any("error" in result for item in items for result in item.values())
    return Reply(body=json.dumps({"errors": errors, "items": items}).encode())


class StandIn:
    def __init__(self):
        self._documents = {}
        self._receiver = Receiver()
        self._receiver.respond = lambda request: apply_bulk(request, "products", self._documents, self._refuses)
        self.url = self._receiver.url

    def _refuses(self, _, document):
        return document and isinstance(document.get("attributes", {}).get("weight"), str)

    def documents(self):
        return self._documents

    def close(self):
        self._receiver.close()


class OpenSearch:
    def __init__(self, prefix):
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        # It writes below its home, so it gets one of its own.
        self._home = home = server_folder()
        installed = prefix / "libexec" / "opensearch"
        for name in ("bin", "config", "agent", "lib", "modules"):
            shutil.copytree(installed / name, home / name)
        for name in ("logs", "plugins", "tmp"):
            (home / name).mkdir()
        for path in home.rglob("*"):
            give_to_server(path)
        settings = {
            "discovery.type": "single-node",
            "network.host": HOST,
            "http.port": port,
            "transport.port": free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": prefix / "lib" / "jvm",
            "OPENSEARCH_JAVA_OPTS": "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1",
            "OPENSEARCH_TMPDIR": home / "tmp",
        }
        command = [home / "bin" / "opensearch", *(f"-E{name}={value}" for name, value in settings.items())]
        self._process = subprocess.Popen(command, cwd=home, env=environment, **server_user())
        try:
            wait_until(lambda: self._process.poll() is not None or is_listening(port), "OpenSearch", 10 * PATIENCE)
            self._call("GET", "/_cluster/health?wait_for_status=yellow")
            self._call("PUT", "/products", {"mappings": {"properties": {"attributes.weight": {"type": "float"}}}})
        except BaseException:
            self.close()
            raise

    def _call(self, method, path, body=None):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def documents(self):
        self._call("POST", "/products/_refresh")
        hits = self._call("GET", "/products/_search?size=1000")["hits"]["hits"]
        return {hit["_id"]: hit["_source"] for hit in hits}

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._home)
