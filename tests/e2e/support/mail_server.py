"""An SMTP server that records mail."""

import asyncio
import email
import email.policy
from dataclasses import dataclass

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.ports import HOST, free_port


@dataclass
class Mail:
    sender: str
    recipients: list
    raw: bytes
    encrypted: bool
    client_port: int
    greeting: str

    @property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    def part(self, subtype="plain"):
        return self.message.get_body([subtype]).get_content().replace("\r\n", "\n")


class MailServer:
    """`tls` and `starttls` are a server's ssl.SSLContext; `login` is the one (user, password) it takes.

    It refuses the addresses in `unknown` with `unknown_reply`, and answers the first mails with the entries of `script`.
    An entry of None never answers. `mail_refusal` answers every MAIL; `most_recipients` limits a transaction,
    and `most_mails` a connection.
    """

    def __init__(self, tls=None, starttls=None, login=None):
        self.port = free_port()
        self.url = f"{'smtps' if tls else 'smtp'}://{HOST}:{self.port}"
        self.mails = []
        self.logins = []
        self.unknown = set()
        self.unknown_reply = "550 no such user"
        self.recipients_named = 0
        self.script = []
        self.mail_refusal = self.most_recipients = self.most_mails = None
        self._login = login
        # aiosmtpd knows of TLS only by STARTTLS, so it cannot insist on it in the other modes.
        strict = bool(login and starttls)
        self._options = {"ssl_context": tls, "tls_context": starttls}
        self._options |= {"auth_required": strict, "auth_require_tls": strict}
        self._controller = None
        self.start()

    def sink(self, **keys):
        return {"type": "email", "url": self.url, "from": "agent@example.com", "to": "kim@example.com"} | keys

    def start(self):
        options = self._options | {"authenticator": self._authenticate, "server_hostname": "localhost"}
        self._controller = Controller(self, HOST, self.port, ready_timeout=30, **options)
        self._controller.start()

    def stop(self):
        if controller := self._controller:
            self._controller = None
            controller.stop()

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == self._login, handled=False)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if sum(mail.client_port == session.peer[1] for mail in self.mails) == self.most_mails:
            server.loop.call_soon(server.transport.close)
            return "421 too many messages in this connection"
        if self.mail_refusal:
            return self.mail_refusal
        envelope.mail_from = address
        envelope.mail_options.extend(options)
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.recipients_named += 1
        if len(envelope.rcpt_tos) == self.most_recipients:
            return "452 too many recipients"
        if address in self.unknown:
            return self.unknown_reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(
            Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content, encrypted, session.peer[1], session.host_name)
        )
        return (self.script.pop(0) if self.script else "250 OK") or await asyncio.Future()
