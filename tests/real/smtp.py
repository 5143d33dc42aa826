"""A real SMTP server on loopback. It refuses nobody@ for good, and busy@ for now."""

import email
import email.policy
from collections.abc import Iterator

import pytest
from aiosmtpd.controller import Controller
from real.postgres import free_port


class Smtp:
    def __init__(self, **options):
        self.port, self.envelopes = free_port(), []
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="test", **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def messages(self):
        return [email.message_from_bytes(each.content, policy=email.policy.default) for each in self.envelopes]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := {"nobody": "550 no such user", "busy": "450 try later"}.get(address.partition("@")[0]):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return "250 OK"


@pytest.fixture
def smtp() -> Iterator[Smtp]:
    with Smtp() as server:
        yield server
