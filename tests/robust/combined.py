"""Jobs for the sweep in which several features meet. They follow the rules of jobs.py."""

from textwrap import dedent

from robust.jobs import ROWS, Job

EVENTS = "id,customer\n" + "".join(f"{id},{'xxyxzyxxzy'[id]}\n" for id in range(10))
STEPS = """
    import asyncio
    import json
    from urllib.request import urlopen

    import fanfold

    def request(path):
        with urlopen(f"URL/{path}") as reply:
            return json.load(reply)

    @fanfold.step
    def get(path):
        return request(path)

    @fanfold.step
    async def get_async(path):
        return await asyncio.to_thread(request, path)
"""


def python(options: str, functions: str, inputs: str = "") -> dict[str, str]:
    """A fan-out with these options, whose body is the function `handle`."""
    return {
        "flow.yaml": f"{inputs}\nsteps: [{{id: rows, {options}, steps: [{{python: 'work.py:handle'}}]}}]",
        "work.py": dedent(STEPS) + dedent(functions),
    }


NESTING = """
    def part(key):
        return [get(f"a/{key}"), get(f"b/{key}")]

    def handle(item):
        get(f"a/{item}")
        try:
            get(f"c/{item}-bad")
        except OSError:
            parts = fanfold.each([f"{item}-{n}" for n in range(3)], part, concurrency=2).values()
        return {"parts": parts, "last": get(f"b/{item}")}
"""

COMBINED = {
    "stream-per-table": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.csv
                    stream: true
                    concurrency: 3
                    per: item.customer
                    per_concurrency: 1
                    steps:
                      - {id: a, http: "URL/a/in-order/{{ item.customer }}/{{ item.id }}"}
                      - {id: b, http: "URL/b/in-order/{{ item.customer }}/{{ item.id }}"}
                    result: {seen: "{{ steps.a.json.path }}"}
                    save: {table: results, on: "sqlite:out.db", upsert: id}
            """,
            "rows.csv": EVENTS,
        },
        window=3,
    ),
    "stream-split-table": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.csv
                    stream: true
                    batch: 3
                    concurrency: 2
                    split_failed: true
                    tolerate: 1
                    steps:
                      - {id: a, http: "URL/a/{{ item | map(attribute='id') | join('-') }}"}
                      - {id: b, http: "URL/b/{{ item | map(attribute='id') | join('-') }}"}
                    result: {seen: "{{ steps.a.json.path }}"}
                    save: {table: results, on: "sqlite:out.db", upsert: id}
            """,
            "rows.csv": ROWS,
        },
        window=2,
    ),
    "long-stream": Job(  # it is killed while it reads, and its items add others
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.jsonl
                    stream: true
                    more: "[-item] if item > 0 and item % 400 == 0 else []"
                    per: item % 3
                    per_concurrency: 1
                    steps: [{when: item < 0, http: "URL/a/{{ item }}"}]
                    result: "{{ item * 2 }}"
                    save: out.jsonl
            """,
            "rows.jsonl": "".join(f"{number}\n" for number in range(5000)),
        },
        window=3,
        finds_items=True,
    ),
    "crawl-cache": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: [0]
                    concurrency: 2
                    per: item % 2
                    per_concurrency: 2
                    steps:
                      - {id: robots, http: "URL/robots", cache: true}
                      - {id: a, http: "URL/a/links/{{ item }}", cache: true}
                      - {id: b, http: "URL/b/links/{{ item }}"}
                    result: "{{ steps.a.json }}"
                    more: result
                    save: out.jsonl
            """
        },
        window=3,  # the cache is lost with the machine, and /robots with it
        finds_items=True,
    ),
    "pause-per": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.csv
                    stream: true
                    key: item.id
                    concurrency: 2
                    per: item.customer
                    per_concurrency: 1
                    steps:
                      - {id: a, http: "URL/a/in-order/{{ item.customer }}/{{ item.id }}"}
                      - each: {range: 2}
                        steps: [{pause: {message: wait, continue_after: 10ms}}]
                      - {id: b, http: "URL/b/in-order/{{ item.customer }}/{{ item.id }}"}
                    result: "{{ steps.a.json.path }}"
                    save: out.csv
            """,
            "rows.csv": EVENTS,
        },
        window=2,
    ),
    "steps-nested": Job(python("each: {range: 3}, concurrency: 2, save: out.jsonl", NESTING), window=4),
    "steps-workers": Job(
        python("each: {range: 3}, concurrency: 2, save: out.jsonl", NESTING), window=4, arguments=("--workers", "2")
    ),
    "steps-add-reuse": Job(
        python(
            "each: {range: '{{ inputs.count }}'}, concurrency: 2, reuse: true, save: out.jsonl",
            """
            @fanfold.step
            def visit(item):
                if item < 20:
                    fanfold.current().add(item + 10)
                return request(f"a/{item}")

            def handle(item):
                return [visit(item), get(f"b/{item}")]
            """,
            inputs="inputs: {count: {type: int, default: 4}}",
        ),
        window=2,
        earlier=("-i", "count=1"),
        finds_items=True,
    ),
    "steps-gather-table": Job(
        python(
            "each: [{id: 0}], concurrency: 2, save: {table: results, on: 'sqlite:out.db', upsert: id}",
            """
            @fanfold.step(cache=True)
            async def links(id):
                for link in await get_async(f"a/links/{id}"):
                    fanfold.current().add({"id": link})

            async def handle(item):
                _, other = await asyncio.gather(links(item["id"]), get_async(f"c/{item['id']}"))
                await get_async(f"b/links/{item['id']}")
                return other
            """,
        ),
        window=4,
        finds_items=True,
    ),
    "provider-batches": Job(
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: [p, q, flaky, r]
                    concurrency: 2
                    steps:
                      - http: "URL/a/{{ item }}"
                      - {id: word, llm: "{{ item }}", mode: batch, retry: {times: 1, delay: 1ms}}
                      - id: parts
                        each: [x, y]
                        steps: [{llm: "{{ steps.word.text }}-{{ item }}", mode: batch}]
                      - http: "URL/b/{{ item }}"
                    result: "{{ steps.parts.results | map(attribute='text') | list }}"
                    save: out.jsonl
            """
        },
        window=4,
    ),
    "steps-provider-batches": Job(
        python(
            "each: {range: 4}, concurrency: 2, save: out.jsonl",
            """
            def handle(item):
                get(f"a/{item}")
                shared = fanfold.llm(f"group-{item % 2}", mode="batch", cache=True)
                return [fanfold.llm(f"{shared}-{item}", mode="batch"), get(f"b/{item}")]
            """,
        ),
        window=2,
    ),
}

ON_DASK = {
    "dask-steps": Job(python("each: {range: 3}, concurrency: 2, save: out.jsonl", NESTING), window=4, on_dask=True),
    "dask-commands": Job(  # a file goes to a worker, and its results come back
        {
            "flow.yaml": """
                steps:
                  - id: rows
                    each: rows.csv
                    batch: 2
                    concurrency: 2
                    steps:
                      - {id: a, http: "URL/a/{{ index }}"}
                      - {id: read, run: [sh, -c, 'sleep 0.05; cat "$0"', "{{ batch.file }}"]}
                      - {id: b, python: {function: "work.py:get", args: ["b/{{ index }}"]}}
                    result: "{{ steps.read.stdout }} {{ steps.b.path }}"
                    save: out.jsonl
            """,
            "rows.csv": ROWS,
            "work.py": dedent(STEPS),
        },
        window=2,
        on_dask=True,
    ),
}
