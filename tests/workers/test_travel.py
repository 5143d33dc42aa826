"""What goes to a worker and comes back. The worker could reach this disk, so tests check which copy it used."""

import os
import sys
import tracemalloc
from pathlib import Path

import distributed
import pytest
from support import files_holding, lines, write

import fanfold

pytestmark = pytest.mark.servers


def elsewhere(path):
    return "/fanfold-" in str(path) and not Path(path).is_relative_to(Path.cwd().parent)


@pytest.mark.parametrize("how", ["workers", "cluster"])
def test_a_function_can_hide_a_credential_and_spend(home, cluster, how):
    def work(n):
        context, token = fanfold.current(), f"token-{n}-{n}"
        context.hide(token)
        context.spend(input_tokens=n)
        print("using", token)
        return context.idempotency_key

    run = fanfold.each([20, 22], work, **{how: {"workers": 1, "cluster": cluster}[how]})
    assert len({row.result for row in run.results()}) == run.counts.success == 2
    assert run.status()["usage"]["tokens"] == 42
    assert [line.text for line in run.logs(0)] == ["using ***"]
    assert files_holding(home, "token-20-20") == []


def test_a_package_that_is_imported_only_inside_the_function_travels(flow, cluster):
    write("shop/__init__.py", "")
    write("shop/prices.py", "import vat\nWHERE = vat.__file__")
    write("vat.py", "")
    write("job.py", "def where(_):\n    from shop import prices\n    return prices.WHERE")
    run = flow("steps: [{each: [1], steps: [{python: 'job.py:where'}]}]", cluster=cluster)
    assert elsewhere(next(run.results()).result)


def test_a_function_of_a_script_takes_the_modules_beside_the_script(cli, cluster, monkeypatch):
    monkeypatch.setattr("support.COMMAND", (sys.executable,))
    write("tools/helper.py", "def where(): return __file__")
    write(
        "tools/job.py",
        f"""
        import fanfold, helper
        def where(_): return helper.where()
        print(next(fanfold.each([1], where, cluster="{cluster}").results()).result)
        """,
    )
    assert elsewhere(cli.run("tools/job.py").stdout)


def test_a_large_closure_is_sent_once(home, cluster, monkeypatch):
    sent, table = [], os.urandom(1 << 20)
    for name in ("map", "run"):
        method = getattr(distributed.Client, name)
        monkeypatch.setattr(distributed.Client, name, lambda *a, m=method, **k: sent.append(repr(a[2:])) or m(*a, **k))
    run = fanfold.each(range(5), lambda n: table[n], cluster=cluster, concurrency=1)
    assert [row.result for row in run.results()] == list(table[:5])
    assert sum(len(arguments) > len(table) for arguments in sent) == 1


def test_a_script_takes_what_it_imports_and_a_move_is_a_move(flow, cluster):
    write("bin/mover.py", "import os, sys, names\nos.rename(sys.argv[1], names.NEW)\nprint(os.getcwd()[::-1])")
    write("bin/names.py", "NEW = 'done.txt'")
    write("todo.txt", "content")
    run = flow(
        f"steps: [{{id: it, run: [{sys.executable}, bin/mover.py, todo.txt]}}]\noutputs: {{o: '{{{{ steps.it }}}}'}}",
        cluster=cluster,
    )
    assert elsewhere(run.outputs["o"]["stdout"][::-1].strip())
    assert (Path("todo.txt").exists(), Path("done.txt").read_text()) == (False, "content")


def test_an_input_from_outside_the_folder_travels_whatever_its_name(flow, cluster, tmp_path):
    given = write(tmp_path / "it's $5.txt", "here\n")
    script = "cat {{ inputs.file }}; echo changed > {{ inputs.file }}; ls -i {{ inputs.file }}"
    text = (
        f'inputs: {{file: {{type: file}}}}\nsteps: [{{id: it, run: "{script}"}}]\noutputs: {{o: "{{{{ steps.it }}}}"}}'
    )
    content, inode, *_ = flow(text, {"file": given}, cluster=cluster).outputs["o"]["stdout"].split()
    assert (content, Path(given).read_text()) == ("here", "changed\n")
    assert int(inode) != os.stat(given).st_ino


def test_a_digdag_function_takes_its_package_and_its_reply_comes_back(home, cluster):
    write("lib/tasks.py", "import digdag\ndef where(): digdag.env.store(place=__file__)")
    run = fanfold.run(write("main.dig", "+a: {py>: lib.tasks.where}\n+b: {echo>: '${place}'}"), cluster=cluster)
    assert run.state == "success", run.error
    assert elsewhere([line.text for line in run.logs()][-1])


def test_a_format_that_extends_the_path_extends_the_workers(home, cluster):
    task = "{id: say, type: io.kestra.plugin.scripts.shell.Commands, commands: [echo $PATH]}"
    run = fanfold.run(write("flow.yaml", f"id: path\nnamespace: shop\ntasks: [{task}]"), cluster=cluster)
    assert any("/only/on/the/worker" in line.text for line in run.logs())


def test_a_task_of_another_package_moves_unless_it_stays(flow, cluster, tmp_path, monkeypatch):
    write(tmp_path / "site/where-1.dist-info/METADATA", "Name: where\nVersion: 1\n")
    offers = "[fanfold.tasks]\nmoves = whereabouts:MOVES\nstays = whereabouts:STAYS\n"
    write(tmp_path / "site/where-1.dist-info/entry_points.txt", offers)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(Path(__file__).with_name("plug_ins"))
    text = "steps: [{id: a, moves: hello}, {id: b, stays: hi}]\noutputs: {a: '{{ steps.a }}', b: '{{ steps.b }}'}"
    moved, stayed = flow(text, cluster=cluster).outputs.values()
    assert moved["pid"] != stayed["pid"] == os.getpid()
    assert Path(moved["note"]).is_relative_to(tmp_path)
    assert Path(moved["note"]).read_text() == "hello"


def test_large_files_go_there_and_back_without_being_held_in_memory(flow, cluster):
    block = os.urandom(1_000_003)
    Path("big").write_bytes(block * 150)
    Path("big").chmod(0o440)
    text = "steps: [{run: 'cp big copy; echo end > small'}]"
    flow("steps: [{run: 'true'}]", cluster=cluster)  # so that imports are not counted
    tracemalloc.start()
    try:
        run = flow(text, cluster=cluster)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert run.state == "success", run.error
    assert (Path("copy").read_bytes() == block * 150, lines("small")) == (True, ["end"])
    assert (Path("copy").stat().st_mode & 0o777, peak < 60 << 20) == (0o440, True)
    assert not (run.folder.path / "arrivals").exists()


def test_a_function_gets_and_returns_large_files(home, cluster):
    def doubled(file):
        (path := fanfold.current().new_folder() / "twice").write_bytes(Path(file).read_bytes() * 2)
        return fanfold.File.at(path)

    contents = [os.urandom(size) for size in (0, 600_000, 4 << 20, 5_000_000)]
    for n, content in enumerate(contents):
        Path(f"{n}.bin").write_bytes(content)
    run = fanfold.each("*.bin", doubled, cluster=cluster)
    assert [Path(row.result).read_bytes() == contents[row.index] * 2 for row in run.results()] == [True] * 4


@pytest.mark.parametrize(("before", "how"), [([], ">>"), (["first"], ">>"), (["first"], "| tee -a")])
def test_items_that_append_to_one_file_keep_all_their_lines(flow, cluster, before, how):
    if before:
        write("all of them.txt", "first\n")
    step = f"""{{run: "echo {{{{ item }}}} {how} 'all of them.txt'"}}"""
    assert flow(f"steps: [{{each: {{range: 12}}, steps: [{step}]}}]", cluster=cluster).state == "success"
    found = lines("all of them.txt")
    assert (found[: len(before)], sorted(map(int, found[len(before) :]))) == (before, list(range(12)))


def test_only_declared_files_travel_and_a_declared_output_is_replaced(flow, cluster):
    write("tools/deep/make.sh", "cat parts/*.txt > out/all.txt; ls")
    for name in ("parts/a.txt", "parts/b.txt", "named.txt", "out/all.txt"):
        write(name, name)
    step = "{id: it, run: 'sh tools/deep/make.sh named.txt', input_files: [tools, 'parts/*'], output_files: 'out/*'}"
    output = flow(f"steps: [{step}]\noutputs: {{o: '{{{{ steps.it }}}}'}}", cluster=cluster).outputs["o"]
    assert (output["stdout"].split(), output["files"]) == (["out", "parts", "tools"], [fanfold.File.at("out/all.txt")])
    assert lines("out/all.txt") == ["parts/a.txtparts/b.txt"]


def test_a_file_that_the_worker_never_saw_is_not_replaced(flow, cluster):
    write("note.sh", "echo $1 >> notes.txt; echo same > same.txt")
    text = "steps: [{each: [a, b], concurrency: 1, steps: [{run: 'sh note.sh {{ item }}'}]}]"
    first, second = flow(text, cluster=cluster).results()
    assert (first.state, second.state, lines("notes.txt")) == ("success", "failed", ["a"])
    assert "notes.txt is not done here" in second.error
    assert lines(second.error.rpartition(" ")[2].rstrip(".")) == ["b"]


@pytest.mark.parametrize("command", ["echo theirs > shared.txt", "rm shared.txt"])
def test_a_file_that_changed_meanwhile_is_neither_replaced_nor_removed(flow, cluster, command):
    shared = Path(write("shared.txt", "old\n")).absolute()
    write("meanwhile.sh", f"echo ours > {shared}")  # a path inside a script is not led to the mirror
    run = flow(f"steps: [{{run: 'sh meanwhile.sh; {command}'}}]", cluster=cluster)
    assert "has changed here since" in run.error
    assert lines(shared) == ["ours"]


def test_a_move_out_of_the_folder_fails_and_keeps_its_source(flow, cluster):
    write("only.txt", "copy")
    assert "outside the workflow's folder" in flow("steps: [{run: 'mv only.txt ../away.txt'}]", cluster=cluster).error
    assert lines("only.txt") == ["copy"]


def test_items_that_import_one_module_do_not_clash_over_its_bytecode(flow, cluster):
    write("main.py", "import shared")
    write("shared.py", "")
    step = f"{{run: [{sys.executable}, main.py], env: {{PYTHONDONTWRITEBYTECODE: ''}}}}"
    assert flow(f"steps: [{{each: [1, 2], steps: [{step}]}}]", cluster=cluster).counts.success == 2
