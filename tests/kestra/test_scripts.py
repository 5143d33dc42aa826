import os
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
from container_engine import is_alive
from support import crash, files_holding, wait_until, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")


def test_a_script_has_files_variables_and_outputs():
    ended = run(
        """
        inputs: [{id: file, type: FILE}]
        tasks:
          - id: sh
            type: ~scripts.shell.Commands
            taskRunner: {type: io.kestra.plugin.core.runner.Process}
            containerImage: ignored
            env: {WHO: "{{ flow.id }}"}
            inputFiles: {in/a.txt: "{{ inputs.file }}", b.txt: "text of {{ task.id }}"}
            outputFiles: ["*.out"]
            beforeCommands: [cd "$WORKING_DIR"]
            commands:
              - cat in/a.txt b.txt {{ inputs.file }} > "both $WHO.out"
              - echo extra > {{ outputDir }}/extra.txt
              - echo before; echo '::{"outputs":{"n":3},"logs":[{"level":"WARN","message":"careful"}]}::'; echo after
              - echo trouble >&2
          - id: show
            type: .log.Log
            message: "{{ outputs.sh.vars.n + outputs.sh.exitCode }} {{ read(outputs.sh.outputFiles['both main.out']) }}
              {{ read(outputs.sh.outputFiles['extra.txt']) }}"
        """,
        {"file": write("a.txt", "A")},
    )
    assert "\n".join(logs(ended)) == "before\nafter\n3 Atext of shA extra"
    assert (logs(ended, "warning"), logs(ended, "error")) == (["careful"], ["trouble"])


@pytest.mark.parametrize(("more", "seen"), [("", ["1"]), ("failFast: false, ", ["on", "0"])])
def test_a_script_stops_at_a_command_that_fails(more, seen):
    ended = run(f"""
        tasks:
          - {{id: sh, type: ~scripts.shell.Commands, {more}commands: ["false", echo on], allowFailure: true}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.sh.exitCode }}}}"}}
    """)
    assert logs(ended) == seen


def test_data_can_be_trusted_as_code_for_one_task():
    text = 'inputs: [{id: x, type: STRING}]\ntasks: [{id: sh, type: ~scripts.shell.Script, script: "{{ inputs.x }}"}]'
    with pytest.raises(fanfold.WorkflowError, match="--trust-data"):
        run(text, {"x": "echo hi"})
    assert said(text, {"x": "echo hi"}, trust_data=["sh"]) == ["hi"]


def test_an_input_file_cannot_leave_the_working_directory():
    ended = run(
        """
        inputs: [{id: name, type: STRING}]
        tasks: [{id: sh, type: ~scripts.shell.Script, script: ls, inputFiles: {"{{ inputs.name }}": x}}]
        """,
        {"name": "../up"},
    )
    assert "'../up' is not a path inside the working directory" in ended.error


def test_a_python_script_reads_a_stored_file_and_gets_its_dependencies():
    with zipfile.ZipFile(wheel := Path("tiny-1-py3-none-any.whl").absolute(), "w") as archive:
        archive.writestr("tiny.py", "shout = str.upper")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    text = f"""
        inputs: [{{id: file, type: FILE}}]
        tasks:
          - id: py
            type: ~scripts.python.Script
            dependencies: ["{wheel}"]
            script: |
              import tiny
              print(tiny.shout(open("{{{{ inputs.file }}}}").read()))
    """
    assert said(text, {"file": write("a.txt", "quiet")}) == ["QUIET"]


IMAGE = "tasks: [{id: sh, type: ~scripts.shell.Script, containerImage: 'alpine:3', env: {A: b}, script: /bin/echo $A}]"


def test_an_image_needs_an_engine_or_the_flag(monkeypatch):
    monkeypatch.setenv("PATH", os.getcwd())
    with pytest.raises(fanfold.WorkflowError, match=r"needs the image alpine:3.*--local-scripts"):
        run(IMAGE)
    assert said(IMAGE, options={"local_scripts": True}) == ["b"]


STUBBORN = IMAGE.replace("/bin/echo $A", "/bin/sleep 60")


def test_an_image_goes_to_the_engine_with_the_names_of_its_variables(engine):
    assert said(IMAGE) == ["b"]
    assert "--env=A" in engine.options()
    assert not [option for option in engine.options() if option.startswith("--user")]  # so it is the image's


def test_the_docker_runner_sets_the_user_and_the_limits(engine):
    runner = "{type: ~scripts.runner.docker.Docker, user: '1000', pullPolicy: IF_NOT_PRESENT, cpu: {cpus: 2}}"
    assert said(IMAGE.replace("env:", f"taskRunner: {runner}, env:")) == ["b"]
    assert {"--user=1000", "--pull=missing", "--cpus=2.0"} <= set(engine.options())


def test_a_cancelled_run_ends_its_container(cli, engine):
    running = cli.start("run", save("main", STUBBORN))
    container = engine.started()
    cli.run("cancel")
    running.wait(1)
    wait_until(lambda: not is_alive(container), "the container to end")


SECRET = "s3cret-of-the-script"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("FANFOLD_SECRET_KEY", SECRET)
    return folder


def with_secrets(server):
    """In the script, in an input file, and in a file that the script writes."""
    return f"""
        tasks:
          - id: py
            type: ~scripts.python.Script
            inputFiles: {{key.txt: "{{{{ secret('key') }}}}"}}
            script: |
              import pathlib, urllib.request
              pathlib.Path("netrc").write_text("{{{{ secret('key') }}}}")
              urllib.request.urlopen("{server.url}")
    """


def test_the_home_holds_no_secret_while_a_script_runs_or_after_everything_is_killed(cli, server, home, temporary):
    gate, running = server.hold(), cli.start("run", save("main", with_secrets(server)))
    gate.wait()
    [private] = temporary.iterdir()
    assert (len(files_holding(private, SECRET)), private.stat().st_mode & 0o777) == (3, 0o700)
    assert files_holding(home, SECRET) == []
    for child in psutil.Process(running.popen.pid).children():
        if "fanfold-watchdog" in child.cmdline():  # as in a power cut
            child.kill()
    crash(running, gate)
    assert files_holding(home, SECRET) == []
    cli.run("resume")
    assert (files_holding(home, SECRET), os.listdir(temporary)) == ([], [])


def test_a_wildcard_stores_no_input_file_that_is_still_the_flows_text(home, temporary):
    seen = said("""
        tasks:
          - id: sh
            type: ~scripts.shell.Script
            inputFiles: {key.json: "{{ secret('key') }}", named.json: "1", edited.json: "2"}
            outputFiles: ["*.json", named.json]
            script: printf 3 > edited.json; echo 4 > new.json
          - {id: show, type: .log.Log, message: "{{ outputs.sh.outputFiles | keys | sort }}"}
    """)
    assert (seen, files_holding(home, SECRET)) == (['["edited.json","named.json","new.json"]'], [])


def test_python_commands_run_an_input_file_in_which_data_stays_data():
    text = """
        inputs: [{id: x, type: STRING}]
        tasks:
          - id: py
            type: ~scripts.python.Commands
            inputFiles: {main.py: 'print("{{ inputs.x }}")'}
            commands: [python main.py]
    """
    assert said(text, {"x": '"); print("no'}) == ['"); print("no']


def test_a_working_folder_is_removed_when_its_files_cannot_be_staged(temporary):
    files = """{a: "{{ secret('key') }}", a/b: x}"""
    ended = run(f"tasks: [{{id: sh, type: ~scripts.shell.Script, script: ls, inputFiles: {files}}}]")
    assert (ended.state, os.listdir(temporary)) == ("failed", [])


def test_a_kill_leaves_no_secret_anywhere_without_a_resume(cli, server, temporary, tmp_path):
    crash(cli.start("run", save("main", with_secrets(server))), server.hold())
    wait_until(lambda: not cli.processes(), "the watchdog to end")
    assert (files_holding(tmp_path, SECRET), os.listdir(temporary)) == ([], [])


def test_a_kill_ends_the_container_without_a_resume(cli, engine):
    running = cli.start("run", save("main", STUBBORN))
    container = engine.started()
    running.kill()
    wait_until(lambda: not is_alive(container), "the container to end")


@pytest.mark.parametrize(("task", "key"), [("Commands", "commands:\n              -"), ("Script", "script:")])
def test_a_joined_list_gives_an_argument_for_each_member(task, key):
    ended = run(
        """
        inputs: [{id: names, type: ARRAY, itemType: STRING}]
        tasks:
          - id: sh
            type: ~scripts.shell.TASK
            KEY printf '[%s]' {{ inputs.names | join(' ') }} "{{ inputs.names | join(' ') }}"
        """.replace("TASK", task).replace("KEY", key),
        {"names": ["o'h no", "$(echo ran);*"]},
    )
    assert logs(ended) == ["[o'h no][$(echo ran);*][o'h no $(echo ran);*]"]
