import json
import ssl
import subprocess
from pathlib import Path

import pytest
from aiosmtpd.smtp import AuthResult
from real.smtp import Smtp, smtp  # noqa: F401
from support import files_holding, write

import fanfold
from fanfold.errors import WorkflowError


@pytest.fixture
def send(flow, smtp):  # noqa: F811
    def run(data="", state="success", **options):
        mail = {"host": "127.0.0.1", "port": smtp.port, "from": "shop@example.com", "to": "ann@example.com"} | options
        run = flow(f"inputs: {{data: string}}\nsteps: [{{mail: {json.dumps(mail)}}}]", {"data": data or "-"})
        assert run.state == state, run.status()["error"]
        return run.status()["error"]

    return run


def test_a_mail_has_its_recipients_bodies_and_attachments(send, smtp):  # noqa: F811
    write("march.csv", "a,b\n")
    Path("logo.png").write_bytes(b"\x89PNG\xff")
    send(
        "<b>Ann & Bo</b>",
        to=["Lee, Ann <ann@example.com>", "Jörg <jo@bücher.example>"],
        bcc="audit@example.com",
        subject="Größe",
        text="Hi {{ inputs.data }}\n.\nbye",
        html="<p>{{ inputs.data }}</p>",
        attach=["march.csv", {"file": "logo.png", "inline": True}],
    )
    (envelope,), (message,) = smtp.envelopes, smtp.messages
    assert envelope.rcpt_tos == ["ann@example.com", "jo@xn--bcher-kva.example", "audit@example.com"]
    assert b"audit" not in envelope.content
    assert [each.display_name for each in message["To"].addresses] == ["Lee, Ann", "Jörg"]
    assert message["Subject"] == "Größe"
    assert message.get_body(("plain",)).get_content().splitlines() == ["Hi <b>Ann & Bo</b>", ".", "bye"]
    assert message.get_body(("html",)).get_content().strip() == "<p>&lt;b&gt;Ann &amp; Bo&lt;/b&gt;</p>"
    files = {part.get_filename(): part for part in message.walk() if part.get_filename()}
    assert files["march.csv"].get_payload(decode=True) == b"a,b\n"
    assert (files["logo.png"]["Content-ID"], files["logo.png"].get_content()) == ("<logo.png>", b"\x89PNG\xff")


@pytest.mark.parametrize("data", ["hi\r\nBcc: eve", "=?utf-8?q?a=0ABcc:_eve?=", "long " * 300 + "end", 'a "b" \\'])
def test_data_in_a_header_stays_text(send, smtp, data):  # noqa: F811
    text = "{{ inputs.data }}"
    send(data, subject=text, to=f"{text} <ann@example.com>", headers={"X-Note": text})
    (message,) = smtp.messages
    assert message["Subject"] == message["X-Note"] == " ".join(data.splitlines())
    assert message["Bcc"] is None
    assert [each.addr_spec for each in message["To"].addresses] == smtp.envelopes[0].rcpt_tos == ["ann@example.com"]


@pytest.mark.parametrize("data", ["a@example.com, b@example.com", "a@example.com\nb@example.com", "ann"])
def test_data_adds_no_recipient(send, smtp, data):  # noqa: F811
    assert "is not one mail address" in send(data, "failed", to="{{ inputs.data }}")
    with pytest.raises(WorkflowError, match="is not one mail address"):
        send(to=data)
    assert smtp.envelopes == []


def test_one_refused_recipient_fails_the_step_and_nobody_is_sent_the_mail(send, smtp):  # noqa: F811
    assert "refused nobody@example.com" in send(state="failed", to=["ann@example.com", "nobody@example.com"])
    assert smtp.envelopes == []


def test_a_password_is_not_sent_without_tls(send, smtp):  # noqa: F811
    assert "STARTTLS" in send(state="failed", user="shop", password="correct-horse")
    assert smtp.envelopes == []


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_starttls_checks_the_certificate_and_logs_in(send, home, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=t"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")

    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"correct-horse", handled=False)

    with Smtp(tls_context=tls, authenticator=authenticate, auth_required=True) as secure:
        login = {"port": secure.port, "user": "shop", "password": "correct-horse"}
        send(**login, verify=False)
        assert files_holding(home, "correct-horse") == []
        assert "CERTIFICATE_VERIFY_FAILED" in send(state="failed", **login)
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert").absolute()))
        assert "535" in send(state="failed", **login | {"password": "wrong-horse"})
        send(**login)
    assert len(secure.envelopes) == 2


def test_a_retry_keeps_the_message_id_only_for_the_same_words(smtp, home):  # noqa: F811
    mail = {"host": "127.0.0.1", "port": smtp.port, "from": "a@example.com", "to": "b@example.com"}
    mail = json.dumps(mail | {"text": "{{ error.message }}"})
    write("why", "disk full")
    run = fanfold.run(write("flow.yaml", f"steps: [{{run: 'cat why; exit 1'}}]\non_error: [{{mail: {mail}}}]"))
    for why in ("disk full", "no network"):
        write("why", why)
        fanfold.retry(run.id)
    ids = {message.get_content(): message["Message-ID"] for message in smtp.messages}
    assert len(set(ids.values())) == len({message["Message-ID"] for message in smtp.messages}) == 2
