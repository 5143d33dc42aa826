"""Files on SFTP and FTP servers, in Google's and Azure's stores and in MinIO; and the native task below them."""

import json
import sys

import pytest
from real.azurite import ACCOUNT, KEY, azurite_server, container  # noqa: F401
from real.file_servers import PASSWORD, served  # noqa: F401
from real.gcs import gcs  # noqa: F401
from real.ssh import ssh  # noqa: F401
from support import wait_until, write

import fanfold
from fanfold.errors import WorkflowError

from .flows import run, said, save

pytestmark = pytest.mark.usefixtures("home")

# ruff: noqa: F811


def on(served, tasks, password=PASSWORD):
    login = json.dumps({"host": "127.0.0.1", "port": served.port, "username": "ann", "password": password})
    defaults = f"        pluginDefaults: [{{type: ~fs, values: {login}}}]"
    return defaults + tasks.replace("~fs.", f"~fs.{served.scheme}.")


def test_files_are_uploaded_listed_downloaded_moved_and_deleted(served):
    served.put("in/old/deep.csv", "deep")
    served.put("in/.hidden.txt")
    tasks = """
        tasks:
          - {id: a, type: .storage.Write, content: "1,2", extension: .csv}
          - {id: put, type: ~fs.Upload, from: "{{ outputs.a.uri }}", to: "/in//é 1.csv"}
          - {id: more, type: ~fs.Uploads, from: {b.csv: "{{ outputs.a.uri }}"}, to: new/folder}
          - {id: list, type: ~fs.List, from: /in, regExp: '/in/.*csv'}
          - {id: deep, type: ~fs.List, from: /in, recursive: true, sort: NAME_DESC, maxFiles: 2}
          - {id: get, type: ~fs.Download, from: "{{ outputs.list.files[0].path }}"}
          - {id: all, type: ~fs.Downloads, from: in/old/, action: MOVE, moveDirectory: done}
          - {id: move, type: ~fs.Move, from: new/folder/b.csv, to: done/}
          - {id: gone, type: ~fs.Delete, uri: in, regExp: '.*txt'}
          - {id: none, type: ~fs.Delete, uri: in/none.csv}
          - id: say
            type: .log.Log
            message: >-
              {{ outputs.list.files | jq('.[].path') }} {{ outputs.deep.files | jq('.[].name') }}
              {{ read(outputs.get.to) }} {{ read(outputs.all.outputFiles['deep.csv']) }} {{ outputs.move.to }}
              {{ outputs.gone.deleted }} {{ outputs.none.deleted }}
    """
    moved = f"{served.scheme}://127.0.0.1/done/b.csv"
    assert said(on(served, tasks)) == [f'["/in/é 1.csv"] ["é 1.csv","deep.csv"] 1,2 deep {moved} true false']
    assert served.files() == {"in/é 1.csv": "1,2", "done/deep.csv": "deep", "done/b.csv": "1,2"}


def test_nothing_on_a_server_is_replaced_or_deleted_by_mistake(served):
    served.put("in/a.csv", "a")
    served.put("done/a.csv", "kept")
    causes = {
        "Move, from: in/a.csv, to: done/": "exists already",
        "Move, from: in/a.csv, to: in/, overwrite: true": "must differ",
        "Move, from: in/none.csv, to: done/a.csv, overwrite: true": "no such file",
        "Delete, uri: 'in/{{ inputs.up }}'": "holds `..`",
        "Delete, uri: 'in/{{ inputs.empty }}'": "cannot be used",
        "Delete, uri: in": "is a folder",
        "Delete, uri: in, regExp: '{{ inputs.empty }}'": "it is empty",
        "Download, from: in/none.csv": "no such file",
        "Downloads, from: /, recursive: true, action: DELETE": "have one name",
    }
    inputs = """
        inputs: [{id: up, type: STRING, defaults: ../done/a.csv}, {id: empty, type: STRING, defaults: ""}]"""
    for task, cause in causes.items():
        assert cause in run(on(served, f"{inputs}\n        tasks: [{{id: a, type: ~fs.{task}}}]")).error
    assert served.files() == {"in/a.csv": "a", "done/a.csv": "kept"}


def test_a_move_replaces_a_file_but_never_the_one_that_it_moves(served):
    served.put("in/a.csv", "new")
    served.put("done/a.csv", "old")
    (served.root / "link").symlink_to("done")
    move = "\n        tasks: [{id: a, type: ~fs.Move, overwrite: true, from: FROM/a.csv, to: TO/}]"
    said(on(served, move.replace("FROM", "in").replace("TO", "done")))
    assert run(on(served, move.replace("FROM", "done").replace("TO", "link"))).state == "failed"
    assert [(path.name, path.read_text()) for path in (served.root / "done").iterdir()] == [("a.csv", "new")]


def test_a_wrong_password_is_named_and_not_shown(served):
    ended = run(on(served, "\n        tasks: [{id: a, type: ~fs.List, from: /}]", "not-the-password"))
    assert "cannot reach" in ended.error and "not-the-password" not in ended.error


@pytest.mark.parametrize("served", ["sftp"], indirect=True)
def test_a_trigger_hands_over_new_files_and_then_moves_them(served, cli):
    served.put("in/a.csv", "1")
    tasks = """
        tasks:
          - id: each
            type: .flow.ForEach
            values: "{{ trigger.files }}"
            tasks:
              - {id: put, type: ~fs.Upload, from: "{{ json(taskrun.value).path }}",
                 to: "out/{{ json(taskrun.value).name }}"}
        triggers: [{id: new, type: ~fs.Trigger, from: in, interval: PT1S, on: CREATE, action: MOVE,
                    moveDirectory: done}]
    """
    server = cli.start("serve", save("main", on(served, tasks)), "--port", "0")
    wait_until(lambda: served.files() == {"done/a.csv": "1", "out/a.csv": "1"}, "the upload")
    server.kill()


NATIVE = """
steps:
  - {id: put, files: {uri: "URI/in/a.txt", action: upload, body: hello, LOGIN}}
  - {id: list, files: {uri: "URI/", recursive: true, LOGIN}}
  - {id: get, files: {uri: "{{ steps.list.objects[0].uri }}", action: download, LOGIN}}
  - {id: show, run: "cat {{ steps.get.file }}"}
outputs: {text: "{{ steps.show.stdout }}"}
"""


def test_the_native_task_checks_the_server(served, monkeypatch):
    login = f"username: ann, password: {json.dumps(PASSWORD)}"
    flow = write("native.yaml", NATIVE.replace("URI", served.uri).replace("LOGIN", login))
    assert fanfold.run(flow).outputs == {"text": "hello"}
    if served.scheme != "ftp":
        write(".ssh/known_hosts", "")
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        assert {"sftp": "host key", "ftps": "certificate"}[served.scheme] in fanfold.run(flow).error


def test_a_missing_library_refuses_a_task_at_load_and_only_stops_a_trigger(monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    login = "id: t, host: 127.0.0.1, password: the-password, from: in"
    with pytest.raises(WorkflowError, match=r"fanfold\[sftp\]"):
        run(f"tasks: [{{type: ~fs.sftp.List, {login}}}]")
    ended = run(f"tasks: [{{id: a, type: .debug.Return}}]\ntriggers: [{{type: ~fs.sftp.Trigger, {login}}}]")
    assert ended.state == "success"


def test_a_private_key_logs_in(ssh):
    login = {"host": "127.0.0.1", "port": ssh.port, "username": "ann", "passphrase": "words"}
    login["keyfile"] = ssh.key.export_private_key("openssh", "words", rounds=1, ignore_few_rounds=True).decode()
    assert (
        said(f"tasks: [{json.dumps({'id': 'a', 'type': 'io.kestra.plugin.fs.sftp.List', 'from': '/', **login})}]") == []
    )


def test_google_cloud_storage_with_a_service_account(gcs):
    gcs.objects |= {"lake/in/old/deep.csv": b"deep", "lake/in/skip.txt": b"x"}
    flow = """
        pluginDefaults:
          - {type: ~gcp, values: {serviceAccount: "{{ secret('gcp') }}", location: EU, bucket: lake}}
        tasks:
          - {id: make, type: ~gcp.gcs.CreateBucket, name: lake, storageClass: REGIONAL}
          - {id: again, type: ~gcp.gcs.CreateBucket, name: lake, ifExists: SKIP}
          - {id: a, type: .storage.Write, content: "1,2"}
          - {id: put, type: ~gcp.gcs.Upload, from: "{{ outputs.a.uri }}", to: gs://lake/in/a b.csv}
          - {id: list, type: ~gcp.gcs.List, from: gs://lake/in/, regExp: 'gs://lake/in/[ao].*'}
          - {id: copy, type: ~gcp.gcs.Copy, from: "{{ outputs.put.uri }}", to: gs://other/b.csv}
          - {id: get, type: ~gcp.gcs.Download, from: "{{ outputs.copy.uri }}"}
          - {id: all, type: ~gcp.gcs.Downloads, from: gs://lake/in/o, listingType: RECURSIVE, action: MOVE,
             moveDirectory: gs://lake/done}
          - {id: gone, type: ~gcp.gcs.DeleteList, from: gs://lake/in/, regExp: .*txt}
          - {id: one, type: ~gcp.gcs.Delete, uri: gs://other/b.csv, errorOnMissing: true}
          - id: say
            type: .log.Log
            message: >-
              {{ outputs.make.created }} {{ outputs.again.created }} {{ outputs.list.blobs | jq('.[].name') }}
              {{ read(outputs.get.uri) }} {{ read(outputs.all.blobs[0].uri) }} {{ outputs.gone.count }}
    """
    assert said(flow) == ['true false ["in/a b.csv","in/old/"] 1,2 deep 1']
    assert gcs.objects == {"lake/in/a b.csv": b"1,2", "lake/done/deep.csv": b"deep"}
    assert gcs.buckets == {"lake": {"name": "lake", "location": "EU", "storageClass": "REGIONAL", "project": "shop"}}


@pytest.mark.servers
def test_azure_blobs_with_the_flows_own_key(container, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    container.put("in/old/deep.csv", "deep")
    values = {"endpoint": container.endpoint, "container": container.name}
    values |= {"sharedKeyAccountName": ACCOUNT, "sharedKeyAccountAccessKey": KEY}
    flow = """
        pluginDefaults: [{type: ~azure.storage.blob, values: VALUES}]
        tasks:
          - {id: a, type: .storage.Write, content: "1,2"}
          - {id: put, type: ~azure.storage.blob.Upload, from: "{{ outputs.a.uri }}", name: in/a.csv}
          - {id: list, type: ~azure.storage.blob.List, prefix: in/, delimiter: /}
          - {id: get, type: ~azure.storage.blob.Download, name: "{{ outputs.list.blobs[0].name }}"}
          - {id: gone, type: ~azure.storage.blob.Delete, name: in/a.csv}
          - {id: all, type: ~azure.storage.blob.Downloads, prefix: in/, action: MOVE, moveTo: {name: done}}
          - {id: say, type: .log.Log, message: "{{ read(outputs.get.blob.uri) }} {{ read(outputs.all.blobs[0].uri) }}"}
    """
    assert said(flow.replace("VALUES", json.dumps(values))) == ["1,2 deep"]
    assert list(container.client.list_blob_names()) == ["done/deep.csv"]


@pytest.mark.servers
def test_minio_copies_and_deletes_a_list(bucket):
    bucket.put("in/a.txt", "a")
    bucket.put("in/b.csv", "b")
    flow = """
        pluginDefaults: [{type: ~minio, values: {endpoint: "ENDPOINT"}}]
        tasks:
          - {id: copy, type: ~minio.Copy, from: {bucket: NAME, key: in/a.txt}, to: {key: out/a.txt}}
          - {id: gone, type: ~minio.DeleteList, bucket: NAME, prefix: in/, regexp: .*txt}
          - {id: left, type: ~minio.List, bucket: NAME}
          - {id: say, type: .log.Log, message: "{{ outputs.gone }} {{ outputs.left.objects | jq('.[].key') }}"}
    """
    flow = flow.replace("ENDPOINT", bucket.endpoint).replace("NAME", bucket.name)
    assert said(flow) == ['{"count":1,"size":1} ["in/b.csv","out/a.txt"]']
