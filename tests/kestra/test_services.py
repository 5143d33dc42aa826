"""The tasks for vendors' APIs and for Kubernetes, against stand-ins."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from real.drivers import service_account
from support import Reply, files_holding, write

from fanfold.formats.kestra.tasks import dropbox, services, sheets

from .flows import run, said, save, shown, task

pytestmark = pytest.mark.usefixtures("home")


def outputs(type, x="", value="outputs.t", **properties):
    return json.loads(said(shown(task(type, **properties), value=value), {"x": x})[-1])


def error(type, x="", **properties):
    return run(shown(task(type, **properties)), {"x": x}).error


STORED = "fromIon(read(outputs.t.uri), allRows=true)"


def test_algolia_indexes_maps_and_json_text(server, monkeypatch):
    monkeypatch.setattr(services, "ALGOLIA", server.url + "/{}")
    server.reply(".*", reply := {"taskID": 7, "objectIDs": ["a", "b"]})
    own = {"applicationId": "APP", "apiKey": "the-api-key", "indexName": "a/b"}
    objects = [{"objectID": "a", "text": "{{ inputs.x }}"}, "{{ {'objectID': 'b', 'text': inputs.x} }}\n"]
    assert outputs("algolia.Index", '"', objects=objects, **own) == {"result": reply}
    (sent,) = server.requests
    assert (sent.path, sent.headers["X-Algolia-API-Key"]) == ("/APP/1/indexes/a%2Fb/batch", "the-api-key")
    assert sent.json == {"requests": [{"action": "addObject", "body": {"objectID": id, "text": '"'}} for id in "ab"]}


def test_hubspot_creates_a_contact(server, monkeypatch):
    monkeypatch.setattr(services, "HUBSPOT", server.url)
    server.reply("/crm/v3/objects/contacts", lambda request: {"id": "51", **request.json})
    own = {"email": "a@shop.example", "firstName": "{{ inputs.x }}", "additionalProperties": {"city": "Oslo"}}
    found = outputs("hubspot.contacts.Create", "Ann", f"[outputs.t.id, {STORED}]", oauthToken="the-token", **own)
    assert found == [51, [{"email": "a@shop.example", "firstname": "Ann", "city": "Oslo"}]]
    assert server.requests[0].headers["Authorization"] == "Bearer the-token"


def test_klaviyo_gets_each_job(server, monkeypatch):
    monkeypatch.setattr(services, "_KLAVIYO_PAUSE_SECONDS", 0)
    server.reply("/campaign-send-jobs/.", lambda request: {"data": {"id": request.path[-1]}})
    own = {"apiKey": "the-api-key", "baseUrl": server.url, "jobIds": ["a", "{{ inputs.x }}"]}
    assert outputs("klaviyo.jobs.GetSendJob", "b", **own) == {"rows": [{"id": "a"}, {"id": "b"}], "size": 2}
    assert outputs("klaviyo.jobs.GetSendJob", "b", fetchType="FETCH_ONE", **own) == {"row": {"id": "a"}, "size": 2}
    assert server.requests[0].headers["Authorization"] == "Klaviyo-API-Key the-api-key"
    assert "is not valid" in error("klaviyo.jobs.GetSendJob", "../accounts", **own)


def test_dropbox_lists_downloads_and_moves(server, monkeypatch):
    for name in ("API", "CONTENT"):
        monkeypatch.setattr(dropbox, name, server.url)
    file = {".tag": "file", "name": "É.pdf", "path_lower": "/é.pdf", "path_display": "/É.pdf", "size": 2, "id": "id:1"}
    server.reply("/list_folder", {"entries": [{".tag": "folder", "name": "a"}], "has_more": True, "cursor": "c"})
    server.reply("/list_folder/continue", {"entries": [file], "has_more": False})
    server.reply("/download", Reply(200, "cv", {"Dropbox-API-Result": json.dumps(file)}))
    server.reply("/move_v2", {"metadata": file})
    login, path = {"accessToken": "the-token"}, {"from": "{{ inputs.x }}"}
    row = {"name": "É.pdf", "id": "/é.pdf", "path": "/É.pdf", "type": "file", "size": 2}
    assert outputs("dropbox.files.List", "", STORED, fetchType="STORE", **login) == [
        {"name": "a", "type": "folder"},
        row,
    ]
    read = "[read(outputs.t.uri), outputs.t.metadata.pathDisplay]"
    assert outputs("dropbox.files.Download", "/É.pdf", read, **login, **path) == ["cv", "/É.pdf"]
    assert outputs("dropbox.files.Move", "/a", to="/É.pdf", autorename=True, **login, **path) == {"file": row}
    first, second, downloading, moving = server.requests
    assert (first.json, second.json) == ({"path": "", "recursive": False, "limit": 2000}, {"cursor": "c"})
    assert (downloading.method, downloading.headers["Dropbox-API-Arg"]) == ("POST", '{"path": "/\\u00c9.pdf"}')
    assert moving.json == {
        "from_path": "/a",
        "to_path": "/É.pdf",
        "autorename": True,
        "allow_ownership_transfer": False,
    }
    assert "Start it with /" in error("dropbox.files.Download", "a.pdf", **login, **path)


def test_sheets_are_read_by_their_titles(server, monkeypatch):
    def values(request):
        return {"valueRanges": [cells[name] for name in parse_qs(urlsplit(request.path).query)["ranges"]]}

    monkeypatch.setattr(sheets, "API", server.url)
    monkeypatch.setenv("FANFOLD_SECRET_GCP", service_account(server))
    cells = {"'Ann''s'": {"values": [["a", "b"], [1], [2, 3, 4]]}, "'Q1'": {}}
    server.reply(r"/book\?.*", {"sheets": [{"properties": {"title": title}} for title in ("Ann's", "Q1")]})
    server.reply(r"/book/values:batchGet\?.*", values)
    type, own = "googleworkspace.sheets.Read", {"serviceAccount": "{{ secret('GCP') }}", "spreadsheetId": "book"}
    rows = [{"a": 1, "b": None}, {"a": 2, "b": 3}]
    assert outputs(type, fetch=True, **own) == {"rows": {"Ann's": rows, "Q1": []}, "size": 3}
    assert server.requests[-1].headers["Authorization"] == "Bearer token"
    stored = "fromIon(read(outputs.t.uris[inputs.x]), allRows=true)"
    found = outputs(type, "Ann's", stored, header=False, selectedSheetsTitle=["Ann's"], **own)
    assert found == cells["'Ann''s'"]["values"]
    assert "there is no sheet 'Q2'" in error(type, selectedSheetsTitle=["Q2"], **own)
    assert "service account is not valid" in error(type, **own | {"serviceAccount": "{}"})


@pytest.fixture
def job(server):
    server.reply("/api/v2/accounts/1/jobs/2/run/", lambda request: {"data": {"id": request.nth}})
    server.reply(".*/artifacts/manifest.json", 404)
    server.reply(".*/artifacts/run_results.json", {"results": []})
    return {"baseUrl": server.url, "accountId": 1, "jobId": 2, "token": "the-token", "pollFrequency": "PT0.01S"}


def test_dbt_cloud_waits_through_an_outage(server, job):
    ended = {"status": 10, "run_steps": [{"logs": "built\n"}]}
    server.reply(r".*/runs/1/\?.*", lambda request: [{"data": {"status": 3}}, 503, {"data": ended}][request.nth - 1])
    flow = shown(
        task("dbt.cloud.TriggerRun", gitBranch="main", **job), value="[outputs.t | keys, read(outputs.t.runResults)]"
    )
    assert said(flow, {"x": ""}) == ["built", '[["runId","runResults"],"{\\"results\\": []}"]']
    assert server.requests[0].json == {"cause": "Triggered by Fanfold.", "git_branch": "main"}
    assert outputs("dbt.cloud.TriggerRun", wait=False, **job) == {"runId": 2}


def test_dbt_cloud_starts_a_job_again_only_if_it_has_failed(server, job):
    server.reply(r".*/runs/1/\?.*", {"data": {"status": 20, "status_message": "a test failed"}})
    assert "run 1 failed: a test failed" in error("dbt.cloud.TriggerRun", **job)
    server.reply(r".*/runs/2/\?.*", {"data": {"status": 30}})
    server.reply(r".*/runs/3/\?.*", lambda request: {"data": {"status": 10}} if request.nth > 3 else 503)
    retry = {"type": "constant", "interval": "PT0.01S", "maxAttempts": 3}
    assert outputs("dbt.cloud.TriggerRun", value="outputs.t.runId", retry=retry, **job) == 3


def test_dbt_cloud_starts_no_second_job_after_a_kill(cli, server, job):
    server.reply(r".*/runs/.*/\?.*", {"data": {"status": 10}})
    gate = server.hold(".*/runs/.*")
    process = cli.start("run", save("main", shown(task("dbt.cloud.TriggerRun", **job))), "-i", "x=")
    server.wait_for_requests(2)
    process.kill()
    gate.release()
    cli.run("resume")
    assert [each.method for each in server.requests].count("POST") == 1


@pytest.fixture
def kubectl(monkeypatch):
    """Prints the file `answer`. Gives what it got."""
    script = f"""\
        #!{sys.executable}
        import json, sys
        config = [json.load(open(word[13:])) for word in sys.argv if word.startswith("--kubeconfig=")]
        json.dump({{"words": sys.argv[1:], "stdin": sys.stdin.read(), "config": config}}, open("got", "w"))
        print(open("answer").read())
        """
    os.chmod(write("bin/kubectl", script), 0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    return lambda: json.loads(Path("got").read_text())


def test_kubernetes_gets_only_metadata_and_status(kubectl, home):
    write("answer", json.dumps({"kind": "Secret", "metadata": {"name": "a"}, "data": {"key": "what-it-holds"}}))
    connection = {"masterUrl": "https://127.0.0.1:1", "oauthToken": "the-cluster-token", "caCertData": "YW\nJj"}
    own = {"resourceType": "secrets", "resourcesNames": ["a", "{{ inputs.x }}"], "fetchType": "FETCH"}
    found = outputs("kubernetes.kubectl.Get", "b", connection=connection, **own)
    assert (found["size"], found["metadataItems"][0]["name"], found["statusItems"]) == (1, "a", [{}])
    assert kubectl()["words"][:6] == ["get", "--ignore-not-found", "secrets", "a", "b", "--namespace=default"]
    (config,) = kubectl()["config"]
    assert config["clusters"][0]["cluster"] == {"server": "https://127.0.0.1:1", "certificate-authority-data": "YWJj"}
    assert config["users"][0]["user"]["token"] == "the-cluster-token"
    assert not files_holding(home, "what-it-holds") + files_holding(home, "the-cluster-token")
    assert "is not a name" in error("kubernetes.kubectl.Get", "--all-namespaces", **own)
    assert "needs an oauthToken" in error(
        "kubernetes.kubectl.Get", "b", connection=connection | {"oauthToken": ""}, **own
    )


def test_data_adds_nothing_to_a_manifest(kubectl):
    write("answer", json.dumps({"kind": "List", "items": [{"metadata": {"name": name}} for name in "ab"]}))
    own = {"namespace": "shop", "spec": 'metadata: {name: "{{ inputs.x }}"}'}
    assert [each["name"] for each in outputs("kubernetes.kubectl.Apply", "a", **own)["metadata"]] == ["a", "b"]
    assert (kubectl()["stdin"], kubectl()["config"]) == ('metadata: {name: "a"}', [])
    assert "--trust-data" in error("kubernetes.kubectl.Apply", 'a"}\n---\nkind: Pod', **own)
