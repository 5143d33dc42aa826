"""A repair does no harm: what runs again, with which key, and what is refused."""

import os
import shutil

import pytest
from support import counts, crash, lines, read_csv, write

import fanfold
from fanfold.journal import reader

CHARGE = """{id: charge, http: "{{ env('SERVER') }}/charge", headers: {Key: "{{ idempotency_key }}"}}"""
SHIP = """{id: ship, http: "{{ env('SERVER') }}/ship"}"""


def each(*steps, more=""):
    return f"steps: [{{id: all, each: [a], {more} steps: [{', '.join(steps)}]}}]"


def keys(server, path):
    return [request.headers["Key"] for request in server.requests if request.path == path]


@pytest.fixture
def cannot_ship(server):
    server.reply("/ship", 404)


def retry_as(text, **options):
    write("flow.yaml", text)
    return fanfold.retry(**options)


@pytest.mark.parametrize("after_success", [False, True])
def test_a_credential_that_is_added_above_is_not_sent_in_place_of_another(flow, server, after_success):
    text = """
        vars: {BANK partner_token: partner-secret-0001}
        steps:
          - {id: token, set: "{{ vars.partner_token }}"}
          - {each: [a], steps: [{http: "{{ env('SERVER') }}/", headers: {Key: "{{ steps.token }}"}}]}
    """
    server.reply("/", 200 if after_success else 404)
    flow(text.replace("BANK", ""))
    retry_as(text.replace("BANK", "bank_token: bank-secret-000001,"), where="true")
    assert keys(server, "/") == ["partner-secret-0001"] * 2


def test_a_new_credential_is_no_edit_and_reaches_the_failed_step(flow, server, cannot_ship):
    text = (
        each(CHARGE, SHIP)
        .replace('/charge"', '/charge", auth: {bearer: TOKEN}')
        .replace('/ship"', '/ship", auth: {bearer: TOKEN}')
    )
    flow(text.replace("TOKEN", "first-token-0001"))
    retry_as(text.replace("TOKEN", "second-token-0002"))
    assert server.paths == ["/charge", "/ship", "/ship"]
    assert server.requests[-1].headers["Authorization"] == "Bearer second-token-0002"


@pytest.mark.parametrize("reads_them", [True, False], ids=["through results", "through a file"])
def test_each_item_keeps_its_key_when_another_is_mended_before_it(flow, server, reads_them):
    server.reply("/look/ann", lambda request: 404 if request.nth == 1 else 200)
    source = '"{{ steps.look.results }}"' if reads_them else "found.txt"
    flow(
        """
        steps:
          - id: look
            each: [ann, bob, cy]
            concurrency: 1
            tolerate: 1
            steps:
              - http: "{{ env('SERVER') }}/look/{{ item }}"
              - run: "echo {{ item }} >>found.txt; sort -o found.txt found.txt"
            result: "{{ item }}"
          - each: SOURCE
            steps: [{http: "{{ env('SERVER') }}/{{ item }}", headers: {Key: "{{ idempotency_key }}"}}]
        """.replace("SOURCE", source)
    )
    assert fanfold.retry(downstream=True).state == "success"
    sent = {name: keys(server, f"/{name}") for name in ("ann", "bob", "cy")}
    assert [len(each) for each in sent.values()] == ([1, 1, 1] if reads_them else [1, 2, 2])
    assert len({key for each in sent.values() for key in each}) == 3


def test_inner_items_keep_their_keys_when_their_source_gives_another_order(flow, server):
    server.reply("/list", lambda request: ["x", "y", "x"] if request.nth == 1 else ["new", "y", "x", "x"])
    inner = """{each: "{{ steps.list.json }}", concurrency: 1, steps: [SEND]}"""
    send = """{http: "{{ env('SERVER') }}/{{ item }}", headers: {Key: "{{ idempotency_key }}"}}"""
    flow(each("""{id: list, http: "{{ env('SERVER') }}/list"}""", inner.replace("SEND", send)))
    fanfold.retry(where="true")
    x, y = keys(server, "/x"), keys(server, "/y")
    assert (x[:2], y[0]) == (x[2:], y[1])
    assert len({*x, *y, *keys(server, "/new")}) == 4


def test_a_step_without_an_id_stays_itself_when_one_is_added_above(flow, server, cannot_ship):
    charge, ship = CHARGE.replace("id: charge, ", ""), SHIP.replace("id: ship, ", "")
    flow(each(charge, ship))
    retry_as(each(charge.replace("/charge", "/new"), charge, ship))
    assert server.paths == ["/charge", "/ship", "/new", "/ship"]
    assert keys(server, "/new") != keys(server, "/charge")
    fanfold.retry(where="true")
    assert len(set(keys(server, "/charge"))) == 1


def test_an_edit_that_leaves_it_unclear_which_step_is_which_is_refused(flow, server, cannot_ship):
    charge = CHARGE.replace("id: charge, ", "")
    flow(each(charge, SHIP))
    edited = (charge.replace("/charge", "/new"), charge.replace("/charge", "/charge2"))
    with pytest.raises(fanfold.WorkflowError, match=r"the id that it had: http\."):
        retry_as(each(*edited, SHIP))
    retry_as(each("{id: new, " + edited[0][1:], "{id: http, " + edited[1][1:], SHIP))
    assert keys(server, "/charge2") == keys(server, "/charge")


def test_an_allowed_failure_is_settled(flow, server, cannot_ship):
    flow(each("""{run: "echo >>tried; false", allow_failure: true}""", CHARGE, SHIP))
    fanfold.retry()
    fanfold.retry()
    assert (server.hits["/charge"], server.hits["/ship"], len(lines("tried"))) == (1, 3, 1)


@pytest.mark.parametrize(
    "judging",
    [
        "succeeds_when: steps.check.json.ready,",
        "succeeds_when: result.json.ready,",
        "result: {paid: '{{ steps.charge }}', ready: '{{ steps.check.json.ready }}'}, succeeds_when: result.ready,",
    ],
)
def test_a_false_succeeds_when_reruns_only_the_effects_that_it_reads(flow, server, judging):
    server.reply("/check", {"ready": False})
    flow(each(CHARGE, """{id: check, http: "{{ env('SERVER') }}/check"}""", more=judging))
    fanfold.retry()
    assert fanfold.retry().status()["repeated"] == 1
    assert (server.hits["/charge"], server.hits["/check"]) == (1, 3)


def test_succeeds_when_reads_through_a_call(flow, server):
    server.reply("/check", {"ready": False})
    outputs = """outputs: {paid: "{{ steps.charge.status }}", ready: "{{ steps.check.json.ready }}"}"""
    write("child.yaml", f"""steps: [{CHARGE}, {{id: check, http: "{{{{ env('SERVER') }}}}/check"}}]\n{outputs}""")
    flow("steps: [{each: [a], call: child, succeeds_when: result.ready}]")
    fanfold.retry()
    assert server.paths == ["/charge", "/check", "/check"]


def test_an_edited_log_above_an_inner_fan_out_repeats_none_of_its_items(cli, server):
    inner = """{each: {range: 20}, concurrency: 1, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}"""
    gate = server.hold("/18")
    crash(cli.start("run", write("flow.yaml", each("{log: befor}", inner))), gate)
    write("flow.yaml", each("{log: before}", inner))
    assert fanfold.resume(update=True).state == "success"
    assert server.repeated() == {"/18"}


WORK = """
    RATE = {rate}

    def price(item):
        open("calls", "a").write("price\\n")
        return {price} * RATE

    def check(price):
        assert price == {wanted}
"""


@pytest.mark.parametrize(("edit", "calls"), [({"price": 2}, 2), ({"rate": 2}, 2), ({"wanted": 1}, 1)])
def test_a_function_runs_again_if_its_own_source_was_edited(flow, edit, calls):
    first = {"rate": 1, "price": 1, "wanted": 2}
    write("work.py", WORK.format(**first))
    flow(each("{id: price, python: work.py:price}", """{python: work.py:check, args: ["{{ steps.price }}"]}"""))
    write("work.py", WORK.format(**first | edit))
    assert fanfold.retry().state == "success"
    assert len(lines("calls")) == calls


@pytest.mark.parametrize(("choice", "charges"), [("downstream", 2), ("keep_stale", 1)])
def test_an_effect_after_one_that_ran_again_is_stale_until_the_user_chooses(
    flow, cli, server, cannot_ship, choice, charges
):
    flow(each("{run: 'echo 1 >invoice'}", CHARGE, SHIP))
    write("flow.yaml", each("{run: 'echo 2 >invoice'}", CHARGE, SHIP))
    summary = cli.run("retry", code=1).stderr
    assert all(text in summary for text in ("--downstream", "--keep-stale", "1 effect that had succeeded ran again"))
    assert server.paths == ["/charge", "/ship"]
    fanfold.retry(**{choice: True})
    fanfold.retry()
    assert (server.hits["/charge"], server.hits["/ship"]) == (charges, 3)


def test_the_time_and_random_values_never_count_as_changed(flow, server, cannot_ship):
    steps = ("{id: id, set: '{{ uuid() }}'}", CHARGE.replace("/charge", "/charge?{{ steps.id }}={{ now() }}"), SHIP)
    flow(each("{set: 1}", *steps))
    retry_as(each("{set: 2}", *steps))
    assert len(server.paths) == 3


def test_an_effect_runs_again_only_for_the_part_of_a_list_that_it_reads(flow, server, cannot_ship):
    charge = CHARGE.replace("/charge", "/charge/{{ steps.prices[index] }}")
    flow(each("{id: prices, set: [1, 2]}", charge, SHIP))
    retry_as(each("{id: prices, set: [1, 3]}", charge, SHIP))
    retry_as(each("{id: prices, set: [4, 3]}", charge, SHIP))
    assert server.paths == ["/charge/1", "/ship", "/ship", "/charge/4", "/ship"]


def test_a_kill_during_downstream_is_resumed_as_downstream(flow, cli, server):
    server.reply("/ship", lambda request: 404 if request.nth == 1 else 200)
    flow(each(SHIP, more="tolerate: 1,")[:-1] + f", {CHARGE}]")
    gate = server.hold("/ship")
    crash(cli.start("retry", "--downstream"), gate)
    assert fanfold.resume().status()["stale"] == []
    assert server.hits["/charge"] == 2


def test_a_retry_of_one_cause_leaves_a_killed_run_resumable_and_sends_no_alert(cli, server):
    write(
        "flow.yaml",
        """
        steps: [{each: {range: 4}, concurrency: 1, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]
        on_error: [{http: "{{ env('SERVER') }}/alert"}]
        """,
    )
    server.reply("/0", lambda request: 404 if request.nth == 1 else 200)
    gate = server.hold("/2")
    crash(cli.start("run", "flow.yaml"), gate)
    run = fanfold.retry(cause=1)
    assert (run.state, run.counts.failed, "/3" in server.paths) == ("interrupted", 0, False)
    assert fanfold.resume().state == "success"
    assert "/alert" not in server.paths


def test_cancelling_a_killed_run_runs_its_finally_steps_and_nothing_else(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - each: {range: 5}
            concurrency: 2
            steps:
              - http: "{{ env('SERVER') }}/work/{{ item }}"
                finally: [{http: "{{ env('SERVER') }}/tidy/{{ item }}"}]
        finally: [{http: "{{ env('SERVER') }}/tidy"}]
        """,
    )
    gate = server.hold("/work/.*")
    crash(cli.start("run", "flow.yaml"), gate, 2)
    assert cli.json("cancel")["state"] == "cancelled"
    assert sorted(server.paths) == ["/tidy", "/tidy/0", "/tidy/1", "/work/0", "/work/1"]


@pytest.mark.parametrize("home_inside", [True, False])
@pytest.mark.parametrize("again", [["resume"], ["each"]], ids=["resume", "same command"])
def test_a_run_goes_on_in_a_project_that_has_moved(cli, server, monkeypatch, home_inside, again):
    if home_inside:
        monkeypatch.delenv("FANFOLD_HOME")
    elif again == ["each"]:
        again = ["resume", "--update"]
    for name in "abc":
        write(f"old/in/{name}.txt", name)
    job = ["each", "in/*.txt", "-j", 1, "-o", "out.csv", "--http", server.url + "/{{ read(item) }}"]
    gate = server.hold("/b")
    crash(cli.start(*job, cwd="old"), gate)
    os.rename("old", "new")
    cli.run(*([*job, "--resume"] if again == ["each"] else again), cwd="new")
    assert server.paths == ["/a", "/b", "/b", "/c"]
    assert [row["state"] for row in read_csv("new/out.csv")] == ["success"] * 3
    assert not os.path.exists("old")


def test_a_run_whose_folder_is_gone_is_refused_elsewhere(cli, server):
    write("old/flow.yaml", each(SHIP, "{run: rm -f data}"))
    gate = server.hold()
    crash(cli.start("run", "flow.yaml", cwd="old"), gate)
    shutil.rmtree("old")
    assert "is gone" in cli.run("resume", code=2).stderr


@pytest.fixture
def killed_in_eu(cli, server):
    write("flow.yaml", each(SHIP, "{run: 'echo $REGION $HOME $MY_API_KEY >/dev/null; echo $REGION'}"))
    gate = server.hold()
    crash(cli.start("run", "flow.yaml", env={"REGION": "eu", "MY_API_KEY": "first"}), gate)


@pytest.mark.parametrize(
    ("env", "arguments"),
    [({"REGION": "us"}, ["resume"]), ({}, ["resume"]), ({}, ["resume", "--update"]), ({}, ["retry"])],
)
def test_a_variable_that_has_changed_or_gone_is_refused(cli, server, killed_in_eu, env, arguments):
    assert "REGION" in cli.run(*arguments, env=env | {"MY_API_KEY": "first"}, code=2).stderr
    assert (fanfold.get().state, len(server.paths)) == ("interrupted", 1)


@pytest.mark.parametrize("arguments", [["resume", "--update"], ["retry"], ["run", "flow.yaml", "--resume"]])
def test_a_new_value_is_accepted_on_request_and_named(cli, killed_in_eu, arguments):
    assert "new value of REGION" in cli.run(*arguments, env={"REGION": "us", "MY_API_KEY": "first"}).stderr
    assert next(fanfold.get().results()).result["stdout"].strip() == "us"


def test_secrets_and_what_describes_the_machine_may_change(cli, killed_in_eu):
    cli.run("resume", env={"REGION": "eu", "MY_API_KEY": "second", "HOME": os.getcwd()})


def test_a_retry_without_a_secret_that_the_run_used_is_refused(flow, server, monkeypatch, cannot_ship):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "only-in-that-shell")
    run = flow(each(SHIP.replace('/ship"', """/ship", headers: {Key: "{{ secret('key') }}"}""")))
    monkeypatch.delenv("FANFOLD_SECRET_KEY")
    with pytest.raises(fanfold.UsageError, match="FANFOLD_SECRET_KEY"):
        fanfold.retry()
    assert "404" in next(run.results()).error


def test_looking_results_up_by_index_reads_each_row_a_few_times(flow, monkeypatch):
    read, page = [], reader.Reader._page
    monkeypatch.setattr(reader.Reader, "_page", lambda *given: read.append(rows := page(*given)) or rows)
    run = flow("""
        steps:
          - {id: a, each: {range: 3001}, skip: item == 7, steps: [{set: "{{ item }}"}]}
          - {each: {range: 3000}, steps: [{assert: "steps.a.results[index] == index + (1 if index >= 7 else 0)"}]}
    """)
    assert run.state == "success"
    assert sum(map(len, read)) < 3 * 3000


def test_stop_now_ends_the_items_in_flight_and_leaves_them_to_a_retry(flow, server):
    gate = server.hold("/[01]")
    server.reply("/2", lambda request: gate.wait(2) and 404 if request.nth == 1 else 200)
    run = flow("""
        steps:
          - each: {range: 5}
            concurrency: 3
            stop_after: 1
            stop_now: true
            steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]
    """)
    assert (run.state, counts(run.status())) == ("failed", {"failed": 1, "cancelled": 2, "pending": 2})
    gate.release()
    assert counts(fanfold.retry().status()) == {"success": 5}


def test_no_two_running_items_share_a_slot(flow):
    script = "mkdir slot{{ slot }}; sleep 0.01; rmdir slot{{ slot }}; echo {{ slot }}"
    run = flow(f"""steps: [{{each: {{range: 12}}, concurrency: 3, steps: [{{run: "{script}"}}]}}]""")
    assert {row.result["stdout"].strip() for row in run.results()} == {"0", "1", "2"}


@pytest.mark.parametrize(("before", "after"), [("nan", "None"), ("inf", "-inf")])
def test_an_effect_runs_again_if_it_reads_another_number_that_json_lacks(flow, server, cannot_ship, before, after):
    limit = """{id: limit, python: {source: "from math import inf, nan; LIMIT"}}"""
    note = (
        """{id: note, python: {source: "print(args[0], file=open('noted.txt', 'a'))", args: ["{{ steps.limit }}"]}}"""
    )
    flow(each(limit.replace("LIMIT", before), note, SHIP))
    retry_as(each(limit.replace("LIMIT", after), note, SHIP))
    assert lines("noted.txt") == [before, after]
