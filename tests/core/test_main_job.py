"""A request for every row of a file, killed half way and resumed."""

import openpyxl
from support import counts, wait_until, write_ids


def test_the_main_job_survives_a_kill_with_every_row_accounted_for(cli, server):
    server.reply(r"/users/\d+", lambda request: {"plan": "plan" + request.path.split("/")[-1]})
    server.reply(r"/users/\d*77", 404)
    gate = server.hold(after=300)
    job = ("each", write_ids("users.csv", 600), "-j", 50, "--http", server.url + "/users/{{ item.id }}")
    running = cli.start(*job, "-o", "out.xlsx")
    in_flight = gate.wait(50)
    running.kill()
    gate.release()
    wait_until(lambda: not server.active)
    assert counts(cli.json("status"))["pending"] >= 300

    status = cli.json("resume", code=1)

    assert counts(status) == {"success": 594, "failed": 6}
    assert [cause["count"] for cause in status["fanouts"][0]["causes"]] == [6]
    assert len(server.hits) == 600
    assert server.repeated() == set(in_flight)
    assert server.peak == 50
    header, *cells = openpyxl.load_workbook("out.xlsx").active.values
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    assert header[:2] == ("id", "name")
    assert header[-2:] == ("state", "error")
    assert [row["id"] for row in rows] == [str(id) for id in range(600)]
    assert [row["state"] for row in rows] == ["failed" if id % 100 == 77 else "success" for id in range(600)]
    assert "404" in rows[77]["error"]
    assert any("plan599" in str(cell) for cell in rows[599].values())
