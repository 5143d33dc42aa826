"""WorkingDirectory, namespace files, and scripts of other languages and of old versions."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import crash, lines, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")


def test_the_tasks_of_a_working_directory_share_its_files_but_not_with_another_value(home):
    seen = said("""
        tasks:
          - id: each
            type: .flow.ForEach
            values: [a, b]
            tasks:
              - id: dir
                type: .flow.WorkingDirectory
                inputFiles: {list.txt: "{{ taskrun.value }}"}
                outputFiles: ["*.csv"]
                tasks:
                  - {id: more, type: .storage.LocalFiles, inputs: {more.txt: "+"}}
                  - {id: sh, type: ~scripts.shell.Script, script: "cat list.txt more.txt >> all.csv"}
                  - {id: sql, type: ~jdbc.duckdb.Query, sql: "copy (select 1 as n) to 'n.csv'"}
                  - {id: ls, type: ~scripts.shell.Script, script: "echo {{ parent.taskrun.value }} $(ls)"}
          - {id: show, type: .log.Log, message: "{{ read(outputs.dir.b.outputFiles['all.csv']) }}"}
    """)
    assert seen == ["a all.csv list.txt more.txt n.csv", "b all.csv list.txt more.txt n.csv", "b+"]
    assert list(home.glob("runs/*/directories/*")) == []


def two_tasks(second):
    return f"""
        tasks:
          - id: dir
            type: .flow.WorkingDirectory
            tasks:
              - {{id: first, type: ~scripts.shell.Script, script: "echo once >> made.txt"}}
              - {second}
              - {{id: last, type: ~scripts.shell.Script, script: "cat made.txt > {Path.cwd()}/seen.txt"}}
    """


def test_a_working_directory_survives_a_kill(cli, server):
    text = two_tasks(f"{{id: wait, type: .http.Request, uri: '{server.url}'}}")
    crash(cli.start("run", save("main", text)), server.hold())
    cli.run("resume")
    assert lines("seen.txt") == ["once"]


def test_a_retry_fails_if_the_working_directory_was_removed(home):
    ended = run(two_tasks(f"{{id: flaky, type: ~scripts.shell.Script, script: 'test -e {Path.cwd()}/ready'}}"))
    write("ready", "")
    shutil.rmtree(next(home.glob("runs/*/directories/*")))
    assert "WorkingDirectory is gone" in str(fanfold.retry(ended.id).error)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("{enabled: true}", "./a.py ./lib/b.py ./lib/c.sql ./main.yaml"),
        ("{include: ['*.py'], exclude: [/a.py]}", "./lib/b.py"),
        ("{include: ['lib/**', .env], exclude: ['**.{sql,txt}']}", "./.env ./lib/b.py"),
        ("{enabled: false}", "none"),
    ],
)
def test_namespace_files_are_copied_without_the_hidden_ones(chosen, expected):
    for name in ("a.py", "lib/b.py", "lib/c.sql", ".env", ".git/config"):
        write(name, "x")
    script = "echo $(find . -type f | sort | grep . || echo none)"
    assert said(f"tasks: [{{id: s, type: ~scripts.shell.Script, namespaceFiles: {chosen}, script: '{script}'}}]") == [
        expected
    ]


def test_a_script_in_a_namespace_file_is_code_and_data_in_a_rendered_one_is_data():
    write("files/plain.py", "print('{{ as written }}')")
    write("files/rendered.py", "print('{{ inputs.x }}')")
    text = """
        inputs: [{id: x, type: STRING}]
        tasks:
          - {id: plain, type: ~scripts.python.Script, script: "{{ read('plain.py') }}"}
          - {id: rendered, type: ~scripts.python.Script, script: "{{ render(read('rendered.py')) }}"}
          - id: uris
            type: ~scripts.shell.Script
            inputFiles: {a: "nsfile:///plain.py", b: "{{ fileURI('plain.py') }}"}
            script: cmp a b && echo {{ fileExists('plain.py') }} {{ fileExists('no.py') }}
    """
    seen = said(text, {"x": "'); print('no"}, options={"namespace_files": "files"})
    assert seen == ["{{ as written }}", "'); print('no", "true false"]


def test_a_script_that_is_data_as_a_whole_fails():
    ended = run(
        "inputs: [{id: x, type: STRING}]\ntasks: [{id: s, type: ~scripts.python.Script, script: '{{ inputs.x }}'}]",
        {"x": "print(1)"},
    )
    assert "--trust-data" in str(ended.error)


def test_namespace_files_are_written_only_in_a_folder_that_is_named_for_them():
    text = """
        tasks:
          - {id: w, type: .storage.Write, content: new, extension: .txt}
          - id: up
            type: .namespace.UploadFiles
            namespace: "{{ flow.namespace }}"
            destination: out/
            filesMap: {a.txt: "{{ outputs.w.uri }}"}
          - {id: down, type: .namespace.DownloadFiles, namespace: shop.ops, files: "**.txt"}
          - {id: show, type: .log.Log, message: "{{ read(outputs.down.files['/out/a.txt']) }}"}
    """
    with pytest.raises(fanfold.WorkflowError, match="--namespace-files"):
        run(text)
    Path("files").mkdir()
    assert (said(text, options={"namespace_files": "files"}), lines("files/out/a.txt")) == (["new"], ["new"])


@pytest.mark.parametrize(
    ("script", "value", "expected"),
    [
        ('print "{{ inputs.x }}"', "a b/c.txt", "a b/c.txt"),
        ("print 1 + {{ inputs.x }}", "2", "3"),
        ('print "{{ inputs.x }}"', "@{[ 1 + 1 ]}", None),
        ("print {{ inputs.x }}", "time", None),
        ('print "a\\nb"; {{ inputs.x }}', "exit", None),
    ],
)
def test_data_in_another_language_is_only_a_number_or_plain_words_in_quotes(script, value, expected):
    script = script.replace('"', '\\"')
    text = f'inputs: [{{id: x, type: STRING}}]\ntasks: [{{id: s, type: ~scripts.perl.Script, script: "{script}"}}]'
    ended = run(text, {"x": value})
    assert (logs(ended), "--trust-data" in str(ended.error)) == ([expected] if expected else [], not expected)


def test_the_script_tasks_from_before_the_plugin():
    assert said("""
        tasks:
          - id: sh
            type: io.kestra.core.tasks.scripts.Bash
            outputFiles: [n]
            commands: ["printf 2 > {{ outputFiles.n }}"]
          - id: py
            type: io.kestra.core.tasks.scripts.Python
            args: [n.txt]
            inputFiles: {n.txt: "{{ outputs.sh.outputFiles.n }}", main.py: "import sys; print(*open(sys.argv[1]))"}
    """) == ["2"]


def test_a_repository_is_cloned_beside_other_files():
    write("origin/a.txt", "on the branch")
    git = "git init -qb work . && git add . && git -c user.name=t -c user.email=t@example.com commit -qm first"
    subprocess.run(git, shell=True, cwd="origin", check=True)
    assert said(f"""
        tasks:
          - id: dir
            type: .flow.WorkingDirectory
            inputFiles: {{b.txt: "!"}}
            tasks:
              - {{id: clone, type: ~git.Clone, url: "file://{Path.cwd()}/origin", branch: work}}
              - {{id: sh, type: ~scripts.shell.Script, script: "echo $(cat a.txt b.txt) $(git branch --show-current)"}}
    """) == ["on the branch! work"]


@pytest.mark.parametrize("kind", ["algorithm: ZIP", "algorithm: TAR, compression: GZIP"])
def test_an_archive_gives_its_files_back(kind):
    assert said(f"""
        tasks:
          - {{id: w, type: .storage.Write, content: é}}
          - {{id: x, type: ~compress.FileCompress, compression: XZ, from: "{{{{ outputs.w.uri }}}}"}}
          - {{id: pack, type: ~compress.ArchiveCompress, {kind}, from: {{a/b c: "{{{{ outputs.x.uri }}}}"}}}}
          - {{id: unpack, type: ~compress.ArchiveDecompress, {kind}, from: "{{{{ outputs.pack.uri }}}}"}}
          - {{id: y, type: ~compress.FileDecompress, compression: XZ, from: "{{{{ outputs.unpack.files['a/b c'] }}}}"}}
          - {{id: show, type: .log.Log, message: "{{{{ read(outputs.y.uri) }}}}"}}
    """) == ["é"]


def test_an_archive_that_climbs_or_is_damaged_fails():
    with tarfile.open("climbs.tar", "w") as tar:
        tar.add(write("a.txt", "x"), "../a.txt")
    text = """
        inputs: [{id: f, type: FILE}]
        tasks: [{id: a, type: ~compress.ArchiveDecompress, algorithm: TAR, from: "{{ inputs.f }}"}]
    """
    assert "is not a path inside" in str(run(text, {"f": "climbs.tar"}).error)
    assert "damaged" in str(run(text, {"f": "a.txt"}).error)


def test_each_namespace_has_its_folder_under_namespaces():
    write("all/shop.ops/a.txt", "own")
    write("all/shared/a.txt", "{{ flow.id }}")
    reads = (
        "{{ read('a.txt') }} {{ read('a.txt', namespace='shared') }} {{ render(read('a.txt', namespace='shared')) }}"
    )
    text = f'tasks: [{{id: show, type: .log.Log, message: "{reads}"}}]'
    assert said(text, options={"namespaces": "all"}) == ["own {{ flow.id }} main"]
    with pytest.raises(fanfold.WorkflowError, match="Give --namespaces a folder that holds the folder shared"):
        run(text)


def test_check_names_a_namespace_file_that_is_not_there(cli):
    write("here.sql", "")
    message = "{{ read('here.sql') }} {{ read('sql/gone.sql') }}"
    path = save("main", f'tasks: [{{id: show, type: .log.Log, message: "{message}"}}]')
    (notice,) = cli.json("check", path)["notices"]
    assert "main.yaml:3: there is no file 'sql/gone.sql'" in notice
