"""The tasks around ssh, Ansible and AWS's tool, and those that call a vendor's HTTP API."""

import base64
import json
import os
import sys
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from real.ssh import ssh  # noqa: F401
from support import Reply, files_holding, write

from fanfold.formats.kestra.tasks import notify, servicenow

from .flows import run, said, shown, task

pytestmark = pytest.mark.usefixtures("home")

AWKWARD = 'it\'s $(touch ran) `touch ran` "a" \\n\nEND\ntouch ran'


def remote(server, *commands: str, **login: object) -> str:
    login = {"host": "127.0.0.1", "port": str(server.port), "username": "ann"} | (
        login or {"password": server.password}
    )
    return task("fs.ssh.Command", commands=commands, **login)


@pytest.mark.servers
def test_data_stays_text_in_a_remote_command(ssh, home):  # noqa: F811
    commands = (
        'printf %s "{{ inputs.x }}" >word',
        "cat >document <<'END'\n{{ inputs.x }}\nEND",
        "false",
        """echo '::{"outputs": {"n": 1}}::'""",
    )
    assert said(shown(remote(ssh, *commands)), {"x": AWKWARD}) == ['{"exitCode":0,"vars":{"n":1}}']
    assert (Path("word").read_text(), Path("document").read_text()) == (AWKWARD, AWKWARD + "\n")
    assert not os.path.exists("ran")
    assert files_holding(home, "$of ann") == []


@pytest.mark.servers
def test_ssh_logs_in_with_a_locked_key_or_a_configuration(ssh, home):  # noqa: F811
    key = ssh.key.export_private_key("pkcs8-pem", "unlock me").decode().strip()
    by_key = remote(ssh, "echo key", authMethod="PUBLIC_KEY", privateKey=key, privateKeyPassphrase="unlock me")
    assert said(shown(by_key), {"x": ""})[0] == "key"
    assert files_holding(home, key.splitlines()[2]) == []
    write("config", f"Host shop\nHostName 127.0.0.1\nPort {ssh.port}\nUser ann\nPubkeyAuthentication no")
    login = {"host": "shop", "authMethod": "OPEN_SSH", "openSSHConfigPath": "config", "password": ssh.password}
    assert said(shown(task("fs.ssh.Command", commands=["echo alias"], **login)), {"x": ""})[0] == "alias"


@pytest.mark.parametrize(
    ("changed", "error"),
    [
        ({}, "status 3: no disk"),
        ({"password": "wrong one"}, "Permission denied"),
        ({"strictHostKeyChecking": "yes"}, "Host key verification failed"),
        ({"host": "{{ inputs.x }}"}, "'-V' is not a plain name"),
    ],
)
@pytest.mark.servers
def test_a_remote_failure_says_why(ssh, changed, error):  # noqa: F811
    failing = remote(ssh, "echo no disk >&2; exit 3", **{"password": ssh.password} | changed)
    assert error in run(shown(failing), {"x": "-V"}).error


def test_aws_commands_get_the_tasks_account():
    command = "echo $AWS_ACCESS_KEY_ID ${#AWS_SECRET_ACCESS_KEY} ${AWS_SESSION_TOKEN-none} $AWS_DEFAULT_OUTPUT $AWS_ENDPOINT_URL >a"  # noqa: E501
    account = {"accessKeyId": "id", "secretKeyId": "the-secret", "endpointOverride": "http://127.0.0.1:9"}
    cli = task(
        "aws.cli.AwsCLI", commands=["false", "{% raw %}" + command + "{% endraw %}"], outputFiles=["a"], **account
    )
    assert said(shown(cli, value="read(outputs.t.outputFiles.a) | trim"), {"x": ""}) == [
        "id 10 none json http://127.0.0.1:9"
    ]


@pytest.fixture
def ansible(monkeypatch, tmp_path):
    os.chmod(write("bin/ansible-playbook", f'#!/bin/sh\nexec "{sys.executable}" -m ansible playbook "$@"'), 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin") + os.pathsep + os.environ["PATH"])
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "ansible"))

    def playbook(steps: str, *commands: str, **others: object) -> str:
        files = {"play.yml": f"- {{hosts: all, gather_facts: false, tasks: [{steps}]}}"}
        return task("ansible.cli.AnsibleCLI", inputFiles=files, commands=commands, **others)

    return playbook


PLAY = "ansible-playbook -c local -i {}, play.yml"


def test_the_results_of_all_playbooks_add_up(ansible):
    steps = "{name: greet, debug: {msg: 'hi {{ inputs.x }}'}}, {debug: {msg: never}, when: false}"
    both = ansible(steps, PLAY.format("a"), PLAY.format("b"))
    picks = "[[.vars.outputs[].msg], [.playbooks[].plays[].tasks[].hosts[] | .host + .status]]"
    seen = said(shown(both, value=f"outputs.t | jq('{picks}') | first"), {"x": "Ann"})
    assert json.loads(seen[-1]) == [["hi Ann", None, "hi Ann", None], ["aok", "askipped", "bok", "bskipped"]]


def test_a_failed_playbook_ends_the_task_and_data_adds_no_template(ansible, tmp_path):
    config = "[defaults]\nlog_path = {{ workingDir }}/log\ncallback_plugins = ./callback_plugins\nstdout_callback = kestra_logger"  # noqa: E501
    failing = ansible(
        "{name: stop, fail: {msg: '{{ inputs.x }}'}}", PLAY.format("a"), f"touch {tmp_path}/ran", ansibleConfig=config
    )
    assert "a: stop: no disk" in run(shown(failing), {"x": "no disk"}).error
    assert not (tmp_path / "ran").exists()
    assert "--trust-data" in run(shown(failing), {"x": "{{ 1 + 1 }}"}).error


def test_sendgrid_gets_the_mail_with_data_as_text(server, monkeypatch):
    monkeypatch.setattr(notify, "SENDGRID", server.url)
    server.reply(".*", 202)
    mail = {"from": "a@example.com", "to": ["b@example.com"], "subject": "Hi", "htmlContent": "<p>{{ inputs.x }}"}
    mail["attachments"] = [{"uri": "{{ outputs.w.uri }}", "name": "a.csv"}]
    sending = task("notifications.sendgrid.SendGridMailSend", sendgridApiKey="the-api-key", **mail)
    text = shown("{id: w, type: .storage.Write, content: abc}", sending, value="outputs.t.statusCode")
    assert said(text, {"x": "<b>"}) == ["202"]
    (request,) = server.requests
    assert request.headers["Authorization"] == "Bearer the-api-key"
    assert request.json == {
        "from": {"email": "a@example.com"},
        "personalizations": [{"to": [{"email": "b@example.com"}], "subject": "Hi"}],
        "content": [{"type": "text/html", "value": "<p>&lt;b&gt;"}],
        "attachments": [
            {"content": "YWJj", "filename": "a.csv", "type": "application/octet-stream", "disposition": "attachment"}
        ],
    }


@pytest.mark.parametrize(("schema", "response"), [(None, '{"n": 1}'), ('{"type": "array"}', '[{"n": 1}]')])
def test_deepseek_gives_a_list_where_the_schema_has_one(server, schema, response):
    server.reply(".*", {"choices": [{"message": {"content": '{"n": 1}'}, "finish_reason": "stop"}]})
    asked = {"modelName": "m", "messages": [{"type": "USER", "content": "hi"}], "jsonResponseSchema": schema}
    chat = task("deepseek.ChatCompletion", apiKey="the-api-key", baseUrl=server.url + "/v1", **asked)
    assert said(shown(chat, value="outputs.t.response"), {"x": ""}) == [response]
    assert server.requests[0].json.get("response_format") == (schema and {"type": "json_object"})


@pytest.fixture
def table(server, monkeypatch):
    monkeypatch.setattr(servicenow, "INSTANCE", server.url + "/{}")
    login = {"domain": "shop", "username": "ann", "password": "the-password", "table": "incident"}
    return lambda name, **own: shown(task(f"servicenow.{name}", **login, **own))


def test_servicenow_reads_and_writes_records(table, server):
    server.reply(".*", lambda request: {"result": [{"n": 1}, {"n": 2}] if request.method == "GET" else request.json})
    reading = table("Get", query="a={{ inputs.x }}", limit=2, fields=["n", "m"])
    assert said(reading, {"x": "b&c"}) == ['{"results":[{"n":1},{"n":2}],"size":2}']
    assert said(table("Post", data={"a": "{{ inputs.x }}"}), {"x": '"'}) == ['{"result":{"a":"\\""}}']
    updating = table("Update", sysId="{{ inputs.x }}", data={"a": 1})
    assert said(updating, {"x": "f3"}) == ['{"result":{"a":1}}']
    assert "is not valid" in run(updating, {"x": "../user"}).error
    assert [(each.method, each.path.partition("?")[0]) for each in server.requests] == [
        ("GET", "/shop/api/now/table/incident"),
        ("POST", "/shop/api/now/table/incident"),
        ("PUT", "/shop/api/now/table/incident/f3"),
    ]
    query = dict(parse_qsl(server.paths[0].partition("?")[2]))
    assert query == {"sysparm_query": "a=b&c", "sysparm_limit": "2", "sysparm_fields": "n,m"}
    assert server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"ann:the-password").decode()


def test_servicenow_asks_for_a_token_if_it_has_a_client(table, server):
    server.reply(".*", lambda request: {"access_token": "the-token"} if request.method == "POST" else Reply(204))
    assert said(table("Delete", sysId="f3", clientId="c", clientSecret="the-secret"), {"x": ""}) == ['{"deleted":true}']
    asking, deleting = server.requests
    assert (asking.path, dict(parse_qsl(asking.body.decode()))["client_secret"]) == (
        "/shop/oauth_token.do",
        "the-secret",
    )
    assert (deleting.method, deleting.headers["Authorization"]) == ("DELETE", "Bearer the-token")
