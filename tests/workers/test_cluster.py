"""Effects on real Dask processes."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import distributed
import psutil
import pytest
from support import counts, crash, lines, wait_until, write, write_ids

import fanfold
from fanfold.executors.dask import client as async_client
from fanfold.executors.dask import executor as connection

pytestmark = pytest.mark.servers

GET = "import urllib.request\ndef get(url): return urllib.request.urlopen(url).read().decode()"


def fetching(server, count):
    write("work.py", GET)
    return "each", write("urls.txt", "".join(f"{server.url}/{n}\n" for n in range(count))), "--python", "work.py:get"


def stuck_in_a_chunk(cli, server, address):
    """A run of 100 short calls, once the call of /70 is held and all others that were made are recorded."""
    gate = server.hold("/70")
    running = cli.start(*fetching(server, 100), "-j", 20, "--json", "--cluster", address)
    gate.wait()
    wait_until(lambda: fanfold.get().counts.success == len(server.hits) - 1)
    return running, gate


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def hanging(tmp_path):
    """A command that says where it is, in a place that is not mirrored, and a function that gives its pid."""
    note = tmp_path / "pid"
    return f"echo $$ > {note}; exec sleep 600", lambda: int(wait_until(lambda: lines(note))[0])


def test_a_function_travels_with_the_modules_beside_it_and_its_files(flow, cluster):
    write("rates.py", "RATE = 3")
    write(
        "job.py",
        """
        import rates
        def size(file):
            print("at", file.name)
            return [len(open(file).read()) * rates.RATE, __file__]
        """,
    )
    write("in/a.txt", "abcd")
    run = flow("steps: [{each: 'in/*', steps: [{python: 'job.py:size'}]}]", cluster=cluster)
    size, where = next(run.results()).result
    assert (size, [line.text for line in run.logs(0)]) == (12, ["at a.txt"])
    assert not Path(where).is_relative_to(Path.cwd())


def test_a_client_and_a_closure_are_accepted_and_failures_keep_their_kind(home, cluster):
    divisor = 6
    with distributed.Client(cluster) as client:
        run = fanfold.each([2, 0], lambda n: divisor // n, cluster=client)
        assert client.status == "running"
    assert [row.result for row in run.results()] == [3, None]
    assert run.status()["fanouts"][0]["causes"][0]["kind"] == "ZeroDivisionError"


def test_a_command_gets_its_script_and_inputs_and_its_outputs_come_back(flow, cluster):
    Path(write("shout.sh", '#!/bin/sh\ntr a-z A-Z < "$1"; ls >&2')).chmod(0o755)
    write("in/a b.txt", "quiet")
    write("unrelated", "")
    Path("out").mkdir()
    run = flow(
        """
        steps:
          - each: in/*
            steps: [{run: "./shout.sh {{ item }} > out/{{ item.name }}; echo {{ item }}", files: "out/*"}]
        """,
        cluster=cluster,
    )
    result = next(run.results()).result
    assert Path("out/a b.txt").read_text() == "QUIET"
    assert (result["files"], result["stdout"]) == ([fanfold.File.at("out/a b.txt")], f"{Path.cwd()}/in/a b.txt\n")
    assert "unrelated" not in result["stderr"]


def test_a_batch_file_travels(flow, cluster):
    write_ids("users.csv", 3)
    run = flow(
        "steps: [{each: users.csv, batch: 2, steps: [{run: [grep, -c, '', '{{ batch.file }}']}]}]", cluster=cluster
    )
    assert [row.result["stdout"] for row in run.results()] == ["3\n", "2\n"]


def test_a_script_of_another_format_runs_in_its_staged_folder(home, cluster):
    write(
        "flow.yaml",
        """
        id: staged
        namespace: shop
        tasks:
          - id: copy
            type: io.kestra.plugin.scripts.shell.Commands
            inputFiles: {given.txt: hello}
            outputFiles: [made.txt]
            commands: [cp given.txt made.txt]
        outputs: [{id: text, type: STRING, value: "{{ read(outputs.copy.outputFiles['made.txt']) }}"}]
    """,
    )
    assert fanfold.run("flow.yaml", cluster=cluster).outputs == {"text": "hello"}


def test_a_secret_goes_only_to_the_step_that_uses_it(flow, cluster, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "marked-secret")
    run = flow(
        """
        steps:
          - {id: uses, run: "env | grep -c marked-", env: {K: "{{ secret('key') }}"}}
          - {id: other, run: "env | grep -c marked- || true"}
        outputs: {seen: "{{ [steps.uses.stdout, steps.other.stdout] }}"}
        """,
        cluster=cluster,
    )
    assert run.outputs == {"seen": ["1\n", "0\n"]}


def test_a_time_out_ends_the_remote_process(flow, cluster, tmp_path):
    script, pid = hanging(tmp_path)
    assert flow(f"steps: [{{run: '{script}', timeout: 1s}}]", cluster=cluster).error == "timed out after 1s"
    assert gone(pid())


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_a_cancellation_and_the_coordinators_death_reach_the_remote_process(cli, cluster, tmp_path, end):
    script, pid = hanging(tmp_path)
    running = cli.start("run", write("flow.yaml", f"steps: [{{run: '{script}'}}]"), "--cluster", cluster)
    child = pid()
    if end == "kill":
        running.kill()
        wait_until(lambda: gone(child))
    else:
        cli.run("cancel")
        running.wait(1)
        assert gone(child)


def test_the_logs_of_a_long_call_arrive_while_it_runs_and_only_once(cli, cluster, server):
    write("work.py", GET.replace("return", "print('asking'); ") + "; print('answered')")
    gate = server.hold()
    running = cli.start("each", "-", "--python", "work.py:get", "--cluster", cluster, stdin=server.url)
    gate.wait()
    wait_until(lambda: any(line.text == "asking" for line in fanfold.get().logs(0)))
    gate.release()
    running.wait()
    assert [line.text for line in fanfold.get().logs(0)] == ["asking", "answered"]


def test_the_first_signal_starts_no_call_that_waits_in_dasks_queue(cli, cluster, server):
    gate = server.hold()
    running = cli.start(*fetching(server, 20), "--json", "--cluster", cluster)
    gate.wait(2)
    running.signal()
    wait_until(lambda: any("start no more" in line.text for line in fanfold.get().logs()))
    gate.release()
    assert counts(running.wait(130).json) == {"success": 2, "pending": 18}
    assert counts(cli.json("resume", "--cluster", cluster)) == {"success": 20}
    assert not server.repeated()


def test_the_window_follows_the_cluster_and_a_signal_ends_a_run_that_has_no_worker_left(cli, new_cluster, server):
    with new_cluster() as dask:
        dask.add_worker(threads=1)
        gate = server.hold()
        running = cli.start(*fetching(server, 100), "--json", "--cluster", dask.address)
        gate.wait()
        dask.add_worker(threads=2)
        gate.wait(3)
        with distributed.Client(dask.address) as client:
            window = 2 * 3 + connection.UNDER_WAY
            wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == window)
        for worker in dask.workers:
            worker.kill()
        wait_until(lambda: any("no worker left" in line.text for line in fanfold.get().logs()))
        running.signal()
        assert counts(running.wait(130).json) == {"pending": 100}


def test_a_large_file_goes_again_to_the_worker_that_takes_over(cli, new_cluster, server):
    Path("big").write_bytes(b"x" * 9_000_000)
    write("work.py", f"{GET}\ndef size(file): get('{server.url}'); return len(open(file).read())")
    with new_cluster() as dask:
        first, gate = dask.add_worker(), server.hold()
        running = cli.start("each", "bi*", "--python", "work.py:size", "--cluster", dask.address)
        gate.wait()
        first.kill()
        gate.release()
        dask.add_worker()
        assert running.wait().stdout == "9000000\n"


def test_a_killed_coordinator_repeats_no_recorded_call(cli, cluster, server):
    running, gate = stuck_in_a_chunk(cli, server, cluster)
    wait_until(lambda: fanfold.get().counts.success == 99)  # on the worker's other thread
    crash(running, gate)
    assert counts(cli.json("resume", "--cluster", cluster)) == {"success": 100}
    assert server.repeated() == {"/70"}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_worker_loses_no_item_and_repeats_no_other_of_its_chunk(cli, new_cluster, server, fault):
    with new_cluster() as dask:
        first = dask.add_worker(threads=1)
        running, gate = stuck_in_a_chunk(cli, server, dask.address)
        first.send_signal(fault)
        gate.release()
        dask.add_worker()
        assert counts(running.wait().json) == {"success": 100}
    assert server.repeated() == {"/70"}


def test_a_lost_scheduler_interrupts_the_run_and_fails_no_item(cli, new_cluster, server):
    with new_cluster() as dask:
        dask.add_worker(threads=1)
        running, gate = stuck_in_a_chunk(cli, server, dask.address)
        done = fanfold.get().counts.success
        dask.scheduler.kill()
        result = running.wait(1)
    gate.release()
    assert (result.json["state"], counts(result.json)) == ("interrupted", {"success": done, "pending": 100 - done})
    assert "the cluster is lost" in result.stderr
    assert counts(cli.json("resume")) == {"success": 100}


def test_a_frozen_scheduler_interrupts_the_run(home, new_cluster, monkeypatch):
    monkeypatch.setattr(async_client, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(async_client, "ANSWER_SECONDS", 1)
    with new_cluster() as dask:
        dask.add_worker()
        scheduler = dask.scheduler.pid
        with pytest.raises(fanfold.Halt, match="does not answer"):
            fanfold.each([1], lambda _: os.kill(scheduler, signal.SIGSTOP), cluster=dask.address)
    run = fanfold.get()
    assert (run.state, run.counts.pending) == ("interrupted", 1)


def test_an_unreachable_cluster_is_refused_before_anything_is_stored(home, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(fanfold.UsageError, match="cannot be used"):
            fanfold.each([1], abs, cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert fanfold.runs() == []


def test_another_version_is_refused(home, cluster, monkeypatch):
    monkeypatch.setattr(connection, "versions", lambda: "Fanfold 99")
    with pytest.raises(fanfold.UsageError, match=r"has Fanfold 0\..*this is Fanfold 99"):
        fanfold.each([1], abs, cluster=cluster)


def test_tls_follows_dasks_own_settings(cli, new_cluster):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -days 1 -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), check=True, capture_output=True)
    key, certificate, prefix = os.path.abspath("key.pem"), os.path.abspath("cert.pem"), "DASK_DISTRIBUTED__COMM__"
    tls = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls |= {f"{prefix}TLS__{role}__CERT": certificate, f"{prefix}TLS__{role}__KEY": key}
    with new_cluster(tls=tls) as dask:
        dask.add_worker()
        assert (
            cli.run("each", "-", "--cluster", dask.address, "--", "echo", "{{ item }}", stdin="a", env=tls).stdout
            == "a\n"
        )


def test_a_cluster_object_is_accepted(home):
    options = {"processes": False, "n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options, protocol="tcp://", worker_dashboard_address="127.0.0.1:0") as local:
        assert next(fanfold.each([-1], abs, cluster=local).results()).result == 1
