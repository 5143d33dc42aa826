"""Tiny jobs in every format. URL stands for the server.

An item's effects are requests for /a/KEY and then /b/KEY. Items whose KEY is `in-order/VALUE/N` must keep their order.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from support import Reply, Request, Server, write


@dataclass(frozen=True)
class Job:
    files: dict[str, str]  # the first is the workflow
    window: int  # the most effects in flight
    arguments: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()  # the arguments of a run that comes before
    finds_items: bool = False  # so their order depends on timing
    on_dask: bool = False

    def write(self, folder: Path, url: str) -> tuple[str, ...]:
        """Gives the command that runs it."""
        for name, text in self.files.items():
            write(folder / name, text.replace("URL", url))
        return ("run", next(iter(self.files)), *self.arguments)


def answer(server: Server) -> None:
    def page(request: Request) -> Reply:
        path, _, number = request.path.partition("?page=")
        following = int(number or 0) + 1
        return Reply(200, [following], {"Link": f'<{path}?page={following}>; rel="next"'} if following < 4 else {})

    server.reply(".*/flaky/.*", lambda request: 500 if request.nth == 1 else {"path": request.path})
    server.reply(".*/bad(-.*)?|.*-bad(-.*)?", 400)
    server.reply(".*/pages/.*", page)
    server.reply(r".*/links/\d+", lambda request: [(int(request.path.rpartition("/")[2]) * n + 1) % 11 for n in (2, 3)])


def digibee(*steps: tuple[str, dict], path: str = "$.rows") -> str:
    track = [
        {
            "id": f"s{n}",
            **(
                {"type": "connector", "name": name, "params": params}
                if "connector" in name
                else {"type": name, **params}
            ),
        }
        for n, (name, params) in enumerate(steps)
    ]
    params = {"jsonPath": path, "parallel": True, "onProcess": "track"}
    loop = {"id": "rows", "type": "connector", "name": "for-each-connector", "params": params}
    return json.dumps({"name": "rows", "flowSpec": {"start": [loop], "track": track}}, indent=1)


ROWS = "id\n" + "".join(f"{id}\n" for id in (0, 1, 2, 3, "bad", 5, 6, 7))
CHILD = """
    id: child
    inputs: {row: json}
    steps:
      - {id: a, http: "URL/a/{{ inputs.row.id }}"}
      - {id: b, http: "URL/b/{{ inputs.row.id }}"}
    outputs: {seen: "{{ steps.a.json.path }} {{ steps.b.json.path }}"}
"""

JOBS = {
    "nested": Job(
        {
            "flow.yaml": """
                steps:
                  - id: outer
                    each: {range: 3}
                    concurrency: 2
                    steps:
                      - http: "URL/a/{{ item }}"
                      - id: inner
                        each: {range: 3}
                        concurrency: 2
                        steps:
                          - {id: a, http: "URL/a/flaky/{{ parent.item }}-{{ item }}", retry: {times: 2, delay: 1ms}}
                          - {id: b, http: "URL/b/flaky/{{ parent.item }}-{{ item }}", retry: {times: 2, delay: 1ms}}
                        result: "{{ steps.a.json.path }}"
                      - {id: b, http: "URL/b/{{ item }}"}
                    result: "{{ steps.inner.results | list }}"
                    save: out.jsonl
                  - http: "URL/after/{{ steps.outer.success }}"
                finally: [{http: URL/finally}]
                outputs: {all: "{{ steps.outer.results | list }}"}
            """
        },
        window=4,
    ),
    "call": Job(
        {
            "flow.yaml": """
                steps:
                  - {id: rows, each: rows.csv, concurrency: 2, call: child, save: out.csv,
                     on_item_error: [{http: "URL/failed/{{ index }}"}]}
                on_error: [{http: URL/alert}]
            """,
            "child.yaml": CHILD,
            "rows.csv": ROWS,
        },
        window=2,
    ),
    "split": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.csv
                    batch: 4
                    concurrency: 2
                    split_failed: true
                    tolerate: 1
                    steps:
                      - {id: a, http: "URL/a/{{ item | map(attribute='id') | join('-') }}"}
                      - {id: b, http: "URL/b/{{ item | map(attribute='id') | join('-') }}"}
                    result: "{{ steps.a.json.path }}"
                    save: out.csv
            """,
            "rows.csv": ROWS,
        },
        window=2,
    ),
    "reuse": Job(
        {
            "flow.yaml": """
                inputs: {count: {type: int, default: 9}}
                steps:
                  - id: rows
                    each: {range: "{{ inputs.count }}"}
                    concurrency: 2
                    reuse: true
                    steps: [{id: a, http: "URL/a/{{ item }}"}, {id: b, http: "URL/b/{{ item }}"}]
                    result: "{{ steps.a.json.path }}"
                    save: out.csv
            """
        },
        window=2,
        earlier=("-i", "count=3"),
    ),
    "pages": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: {range: 4}
                    concurrency: 2
                    steps:
                      - {id: a, http: "URL/a/pages/{{ item }}", paginate: link}
                      - run: [echo, "{{ item }}"]
                      - {id: b, http: "URL/b/{{ item }}"}
                    result: "{{ steps.a.items }} {{ steps.run.stdout }}"
                    save: out.jsonl
            """
        },
        window=2,
    ),
    "files": Job(  # its time goes into reading the source and writing `save`
        {
            "flow.yaml": """
                steps:
                  - {id: rows, each: rows.csv, steps: [{set: "{{ item.id }}"}], save: out.csv}
                  - http: "URL/after/{{ steps.rows.success }}"
            """,
            "rows.csv": "id,text\n" + "".join(f"{id},{'x' * 300}\n" for id in range(2500)),
        },
        window=1,
    ),
    "kestra": Job(
        {
            "flow.yaml": """
                id: parent
                namespace: sweep
                inputs: [{id: rows, type: FILE, defaults: rows.csv}]
                tasks:
                  - {id: ion, type: io.kestra.plugin.serdes.csv.CsvToIon, from: "{{ inputs.rows }}"}
                  - id: rows
                    type: io.kestra.plugin.core.flow.ForEachItem
                    items: "{{ outputs.ion.uri }}"
                    namespace: sweep
                    flowId: child
                    transmitFailed: false
                    inputs: {row: "{{ fromIon(read(taskrun.items)).id }}"}
                  - id: loop
                    type: io.kestra.plugin.core.flow.ForEach
                    values: [x, y]
                    tasks: [{id: get, type: io.kestra.plugin.core.http.Request, uri: "URL/a/{{ taskrun.value }}"}]
                outputs:
                  - {id: all, type: STRING,
                     value: "{{ read(outputs.rows_merge.subflowOutputs) }} {{ outputs.get.y.body }}"}
            """,
            "child.yaml": """
                id: child
                namespace: sweep
                inputs: [{id: row, type: STRING}]
                tasks:
                  - {id: a, type: io.kestra.plugin.core.http.Request, uri: "URL/a/{{ inputs.row }}"}
                  - {id: b, type: io.kestra.plugin.core.http.Request, uri: "URL/b/{{ inputs.row }}"}
                outputs: [{id: seen, type: STRING, value: "{{ outputs.a.body }}"}]
            """,
            "rows.csv": ROWS,
        },
        window=2,
        arguments=("-j", "2"),
    ),
    "digdag": Job(
        {
            "flow.dig": """
                +rows:
                  for_each>: {row: [0, 1, 2, 3, 4]}
                  _parallel: {limit: 2}
                  _do:
                    +a: {http>: "URL/a/${row}", store_content: true}
                    +stored: {http>: "URL/c/${JSON.parse(http.last_content).path}"}
                    +b: {http>: "URL/b/${row}"}
                +after: {http>: URL/after}
            """
        },
        window=2,
    ),
    "kdeps": Job(
        {
            "workflow.yaml": """
                resources:
                  - id: rows
                    items: "{{input.rows}}"
                    concurrency: 2
                    config: {url: "URL/a/{{item}}"}
                    resources:
                      - {id: second, config: {url: "URL/b/{{item}}"}}
                  - id: summary
                    dependsOn: [rows]
                    config: {data: {seen: "{{map(rows, .data)}}"}}
            """,
            "body.json": '{"rows": [0, 1, 2, 3, "bad", 5, 6, 7]}',
        },
        window=2,
        arguments=("--body", "body.json"),
    ),
    "digibee": Job(
        {
            "flow.json": digibee(
                ("session-management", {"operation": "PUT", "fields": ["id"], "scoped": True}),
                ("rest-connector-v2", {"url": "URL/a/{{ message.id }}", "operation": "GET", "stopOnClientError": True}),
                ("session-management", {"operation": "GET", "fields": ["id"], "scoped": True}),
                ("rest-connector-v2", {"url": "URL/b/{{ message.id }}", "operation": "GET"}),
                ("json-generator-connector", {"json": '{"success": true, "seen": {{ message.body.path }}}'}),
            ),
            "body.json": json.dumps({"rows": [{"id": id} for id in range(8)]}),
        },
        window=2,
        arguments=("-i", "message=@body.json", "-j", "2"),
    ),
    "eccenca": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    start_workflow_per_entity:
                      {entities: rows.csv, workflow: child, parallel_execution: 2, forward_entities: true}
                outputs: {all: "{{ steps.rows.entities | list }}"}
            """,
            "child.yaml": CHILD,
            "rows.csv": ROWS.replace("bad", "4"),
        },
        window=2,
    ),
}
