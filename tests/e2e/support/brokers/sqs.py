"""A stand-in for SQS, since Debian 12 packages none. botocore checks each signature.

`scripts/compat cloud` runs the sink against moto too.
"""

import json
import os
import re

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.brokers import PASSWORD, Record
from support.receiver import Receiver, Reply

KEY_ID = "AKIDMADEUP"
REGION = "eu-west-1"
KEYS = {"region": REGION, "access_key_id": KEY_ID, "secret_access_key": PASSWORD}
MOST_BYTES = 1 << 20


def is_signed(request, service, key_id=KEY_ID, secret=PASSWORD, token=None):
    found = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={key_id}/\d{{8}}/{REGION}/{service}/aws4_request, ?SignedHeaders=(.+), ?Signature=(.+)",
        request.headers.get("Authorization", ""),
    )
    if not found or request.headers["X-Amz-Security-Token"] != token:
        return False
    names = found[1].split(";")
    if any(name.lower().startswith("x-amz-") and name.lower() not in names for name in request.headers):
        return False
    if any(name not in request.headers for name in names):
        return False
    url = f"http://{request.headers['Host']}{request.path}"
    seen = AWSRequest(request.method, url, {name: request.headers[name] for name in names}, request.body)
    seen.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials(key_id, secret), service, REGION)
    return found[2] == signer.signature(signer.string_to_sign(seen, signer.canonical_request(seen)), seen)


def fault(code, status=400, message=""):
    return Reply(status, body=json.dumps({"__type": f"com.amazonaws.sqs#{code}", "message": message}).encode())


def size_of(entry):
    attributes = entry["MessageAttributes"].items()
    described = sum(len(name) + len(each["DataType"]) + len(each["StringValue"]) for name, each in attributes)
    return len(entry["MessageBody"].encode()) + described


class Sqs:
    """Has the queues `good` and `good.fifo`. `refuse(entry)` may give a failure's code and its SenderFault."""

    def __init__(self):
        self.receiver = Receiver()
        self.receiver.respond = self._respond
        self.port = self.receiver.port
        self.login = {}  # What is_signed() is to expect.
        self.most_bytes = MOST_BYTES
        self.refuse = lambda entry: None
        self.answer_batch = lambda entries: None
        self.batches = []
        self.entries = []
        self.kill, self.start, self.close = self.receiver.stop, self.receiver.start, self.receiver.close

    def sink(self, queue="good", **keys):
        return {"type": "sqs", "queue_url": f"{self.receiver.url}/123456789012/{queue}", "aws": KEYS} | keys

    def records(self):
        return [Record(each["MessageAttributes"]["rowcall-id"]["StringValue"], each["MessageBody"], each) for each in self.entries]

    def values(self):
        return [json.loads(each["MessageBody"])["v"] for each in self.entries]

    def _respond(self, request):
        if not is_signed(request, "sqs", **self.login):
            return fault("SignatureDoesNotMatch", 403)
        queue = request.json["QueueUrl"].rpartition("/")[2]
        if queue not in ("good", "good.fifo"):
            return fault("QueueDoesNotExist")
        if request.headers["X-Amz-Target"] == "AmazonSQS.GetQueueAttributes":
            return Reply(body=b'{"Attributes": {}}')
        entries = request.json["Entries"]
        self.batches.append(entries)
        if not 0 < len(entries) <= 10:
            return fault("TooManyEntriesInBatchRequest")
        if sum(map(size_of, entries)) > self.most_bytes:
            return fault("BatchRequestTooLong")
        if any(("MessageGroupId" in each) != queue.endswith(".fifo") for each in entries):
            return fault("MissingParameter")
        if answer := self.answer_batch(entries):
            return answer
        answer = {"Successful": [], "Failed": []}
        for entry in reversed(entries):
            if refusal := self.refuse(entry):
                answer["Failed"].append({"Id": entry["Id"], "Code": refusal[0], "SenderFault": refusal[1], "Message": entry["MessageBody"]})
            else:
                answer["Successful"].append({"Id": entry["Id"]})
        self.entries += [each for each in entries if {"Id": each["Id"]} in answer["Successful"]]
        return Reply(body=json.dumps(answer).encode())
