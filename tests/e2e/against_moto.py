"""The AWS sinks against moto, which checks signatures. `scripts/compat cloud` fetches it and runs this file.

The keys are made up or moto's own, and every endpoint is on loopback.
"""

import json
import os
import urllib.parse
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.brokers import Server, unique_name
from support.brokers.sqs import REGION
from support.ports import HOST, wait_for_port
from support.receiver import Reply

ALLOW_ALL = json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]})


class Moto(Server):
    """Its first three requests need no key, and make the user whose key all others need."""

    def __init__(self):
        super().__init__()
        self.url = f"http://{HOST}:{self.port}"
        env = {"INITIAL_NO_AUTH_ACTION_COUNT": "3", "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": self.url}
        env |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
        program = Path(os.environ["ROWCALL_TEST_MOTO"]) / "bin/moto_server"
        self.launch([program, "-H", HOST, "-p", str(self.port)], lambda: "Running on" in (self.folder / "output").read_text(), env)
        wait_for_port(self.port)
        self.key = ("made-up", "made-up")
        self.query("iam", "CreateUser", UserName="rowcall")
        self.query("iam", "PutUserPolicy", UserName="rowcall", PolicyName="all", PolicyDocument=ALLOW_ALL)
        made = self.query("iam", "CreateAccessKey", UserName="rowcall")
        self.key = (made["AccessKeyId"], made["SecretAccessKey"])
        self.aws = {"region": REGION, "access_key_id": self.key[0], "secret_access_key": self.key[1]}

    def post(self, service, headers, body):
        request = AWSRequest("POST", self.url + "/", headers, body.encode())
        SigV4Auth(Credentials(*self.key), service, REGION).add_auth(request)
        with urllib.request.urlopen(urllib.request.Request(request.url, body.encode(), dict(request.headers))) as answer:
            return answer.read()

    def query(self, service, action, **fields):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        answer = self.post(service, form, urllib.parse.urlencode({"Action": action} | fields))
        return {each.tag.rpartition("}")[2]: each.text for each in ElementTree.fromstring(answer).iter()}

    def sqs(self, action, **fields):
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"AmazonSQS.{action}"}
        return json.loads(self.post("sqs", headers, json.dumps(fields)) or "{}")

    def add_queue(self, fifo=False):
        attributes = {"FifoQueue": "true"} if fifo else {}
        name = unique_name() + ".fifo" * fifo
        self.sqs("CreateQueue", QueueName=name, Attributes=attributes)
        return f"{self.url}/123456789012/{name}"

    def messages(self, queue):
        found = []
        options = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"], "AttributeNames": ["All"]}
        while more := self.sqs("ReceiveMessage", QueueUrl=queue, **options).get("Messages"):
            found += more
        return found


@pytest.fixture(scope="module")
def moto():
    server = Moto()
    yield server
    server.close()


def values_in(messages):
    return [json.loads(each["Body"])["v"] for each in messages]


@pytest.mark.parametrize("fifo", [False, True])
def test_rows_reach_a_queue(db, rowcall, moto, fifo):
    queue = moto.add_queue(fifo)
    values = [f"Grüße {n} 🙂" for n in range(25)] + ["x" * 600_000] * 2
    db.insert(*values)
    rowcall.configure_job({"type": "sqs", "queue_url": queue, "aws": moto.aws}, start="beginning")
    rowcall.run("check")
    rowcall.once()
    messages = moto.messages(queue)
    assert values_in(messages) == values
    ids = [each["MessageAttributes"]["rowcall-id"]["StringValue"] for each in messages]
    assert len(set(ids)) == len(values)
    if fifo:
        assert [each["Attributes"]["MessageDeduplicationId"] for each in messages] == ids
        assert [each["Attributes"]["MessageGroupId"] for each in messages] == [str(n + 1) for n in range(len(values))]


@pytest.mark.parametrize("wrong", ["key", "queue"])
def test_a_wrong_key_or_queue_spends_no_try(db, rowcall, moto, wrong):
    db.insert("a")
    aws = moto.aws | ({"secret_access_key": "wrong"} if wrong == "key" else {})
    queue = moto.add_queue() + ("x" if wrong == "queue" else "")
    rowcall.configure_job({"type": "sqs", "queue_url": queue, "aws": aws, "retry": []}, start="beginning")
    assert rowcall.run("check", code=None).returncode != 0
    assert ("SignatureDoesNotMatch" if wrong == "key" else "Queue") in rowcall.once(code=1).stderr
    assert rowcall.runs("--status", "failed") == []


def test_a_web_identity_token_is_exchanged_for_credentials(db, rowcall, moto, receiver):
    """moto wants even this request signed, which STS does not, so a relay signs it."""
    role = moto.query("iam", "CreateRole", RoleName="sender", AssumeRolePolicyDocument="{}")["Arn"]
    moto.query("iam", "PutRolePolicy", RoleName="sender", PolicyName="all", PolicyDocument=ALLOW_ALL)
    receiver.respond = lambda request: Reply(
        body=moto.post("sts", {"Content-Type": request.headers["Content-Type"]}, request.body.decode())
    )
    rowcall.environment |= {
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(rowcall.write("token", "made-up")),
        "AWS_ROLE_ARN": role,
        "AWS_ENDPOINT_URL_STS": receiver.url,
        "AWS_REGION": REGION,
    }
    queue = moto.add_queue()
    db.insert("a")
    rowcall.configure_job({"type": "sqs", "queue_url": queue}, start="beginning")
    rowcall.once()
    assert values_in(moto.messages(queue)) == ["a"]


def test_the_example_of_sns_reaches_a_subscriber(db, rowcall, moto):
    queue = moto.add_queue()
    topic = moto.query("sns", "CreateTopic", Name="orders")["TopicArn"]
    arn = moto.sqs("GetQueueAttributes", QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    moto.query("sns", "Subscribe", TopicArn=topic, Protocol="sqs", Endpoint=arn)
    rowcall.environment |= {"AWS_ACCESS_KEY_ID": moto.key[0], "AWS_SECRET_ACCESS_KEY": moto.key[1], "AWS_REGION": REGION}
    rowcall.use_example("sns.toml", {"https://sns.eu-west-1.amazonaws.com": moto.url, "public.orders": "t"})
    rowcall.once()
    db.insert("a&b")
    rowcall.once()
    assert [json.loads(json.loads(each["Body"])["Message"])["v"] for each in moto.messages(queue)] == ["a&b"]
