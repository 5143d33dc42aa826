"""A cell's work with nothing recorded, on Fanfold's libraries: floor.py BODY SOURCE OUTPUT COUNT SERVER.

Each part imports only what it needs. Work that never waits is a plain loop, so these floors are far below a script
with a task for each item.
"""

import csv
import os
import sys
from functools import partial
from itertools import chain, islice

import msgspec
from functions import label, label_async, show

BODY, SOURCE, OUTPUT, COUNT, SERVER = sys.argv[1:]
encode = msgspec.json.encode


def query(sql):
    import duckdb

    cursor = duckdb.execute(sql)
    while rows := cursor.fetchmany(1000):
        yield from ({"id": number, "name": name} for number, name in rows)


def read():
    match SOURCE.rpartition(".")[2]:
        case "jsonl":
            return map(msgspec.json.decode, open(SOURCE, "rb"))
        case "gz":
            import gzip

            return map(msgspec.json.decode, gzip.open(SOURCE))
        case "json":
            return msgspec.json.decode(open(SOURCE, "rb").read())
        case "csv" | "tsv" as suffix:
            return csv.DictReader(open(SOURCE, newline=""), delimiter="," if suffix == "csv" else "\t")
        case "txt":
            return map(str.rstrip, open(SOURCE))
        case "ion":
            from amazon.ion import simpleion

            model = simpleion.IonPyValueModel.MAY_BE_BARE | simpleion.IonPyValueModel.STRUCT_AS_STD_DICT
            return simpleion.load(open(SOURCE, "rb"), single_value=False, parse_eagerly=False, value_model=model)
        case "xlsx":
            from python_calamine import CalamineWorkbook

            rows = CalamineWorkbook.from_path(SOURCE).get_sheet_by_index(0).iter_rows()
            return ({"id": int(number), "name": name} for number, name in islice(rows, 1, None))
        case "parquet":
            return query(f"FROM '{SOURCE}'")
        case "sql":
            return query(f"SELECT range AS id, 'item' || range AS name FROM range({COUNT})")
        case "parts":
            parts = map(partial(open, mode="rb"), (f"{SOURCE}/{name}" for name in sorted(os.listdir(SOURCE))))
            return map(msgspec.json.decode, chain.from_iterable(parts))
        case "pandas":
            import pandas

            return pandas.read_json(SOURCE, lines=True).to_dict("records")
        case "range" | "product":
            return range(int(COUNT))
        case "glob":
            return (f"{SOURCE}/{name}" for name in sorted(os.listdir(SOURCE)))


def write(pairs):
    if OUTPUT in ("stdout", "commands"):
        sys.stdout.writelines(f"{result}\n" for _, result in pairs)
    elif OUTPUT in ("pandas", "polars", "arrow"):
        show(through_frame([{**item, "result": result} for item, result in pairs]))
    elif OUTPUT in ("sqlite", "duckdb"):
        upsert(iter(pairs))
    elif OUTPUT in ("jsonl", "parquet"):
        with open("out.jsonl", "wb") as out:
            out.writelines(encode({"item": item, "result": result}) + b"\n" for item, result in pairs)
        if OUTPUT == "parquet":
            import duckdb

            duckdb.execute("COPY (SELECT item.*, result FROM 'out.jsonl') TO 'out.parquet'")
    elif OUTPUT == "xlsx":
        import xlsxwriter

        with xlsxwriter.Workbook("out.xlsx", {"constant_memory": True}) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(table(pairs)):
                sheet.write_row(number, 0, row)
    else:
        with open(f"out.{OUTPUT}", "w", newline="") as out:
            csv.writer(out, delimiter="," if OUTPUT == "csv" else "\t").writerows(table(pairs))


def through_frame(rows):
    if OUTPUT == "arrow":
        import pyarrow

        return pyarrow.Table.from_pylist(rows)["result"].to_pylist()
    return __import__(OUTPUT).DataFrame(rows)["result"]


def upsert(pairs):
    database = __import__("sqlite3" if OUTPUT == "sqlite" else OUTPUT).connect(f"out.{OUTPUT}")
    database.execute("CREATE TABLE labels (id INTEGER PRIMARY KEY, name TEXT, result TEXT)")
    for batch in by_rows(pairs, 2000):
        rows = [(item["id"], item["name"], result) for item, result in batch]
        if OUTPUT == "sqlite":
            database.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", rows)
        else:  # whose `executemany` takes a millisecond a row
            select = "SELECT row[1], row[2], row[3] FROM (SELECT unnest(?::JSON::TEXT[][]) AS row)"
            database.execute(f"INSERT OR REPLACE INTO labels {select}", [encode(rows).decode()])
        database.commit()
    database.close()


def table(pairs):
    for number, (item, result) in enumerate(pairs):
        if not number:
            yield [*item, "result"]
        yield [*item.values(), result]


def loop(function):
    return lambda items: ((item, function(item)) for item in items)


def threads(function):
    def body(items):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            yield from pool.map(lambda item: (item, function(item)), items)

    return body


async def window(function, items, at_once=8):
    import asyncio

    pairs = [[item, None] for item in items]
    waiting = iter(pairs)

    async def work():
        for pair in waiting:
            pair[1] = await function(pair[0])

    await asyncio.gather(*(work() for _ in range(at_once)))
    return pairs


def on_loop(body):
    def run(items):
        import uvloop

        return uvloop.run(body(items))

    return run


async def fetch(items):
    import aiohttp

    async def get(item):
        async with session.get(f"{SERVER}/{item['name']}-{item['id']}") as reply:
            return (await reply.json())["path"][1:]

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        return await window(get, items, 100)


async def ask(items):
    import aiohttp

    async def post(item):
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": label(item)}]}
        async with session.post(os.environ["FANFOLD_LLM_URL"] + "/chat/completions", json=body) as reply:
            return msgspec.json.decode((await reply.json())["choices"][0]["message"]["content"])["echo"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as session:
        return await window(post, items, 500)


async def embed(items):
    from array import array
    from base64 import b64decode

    import aiohttp

    async def post(batch):
        body = {"input": list(map(label, batch))}
        async with session.post(os.environ["FANFOLD_LLM_URL"] + "/embeddings", json=body) as reply:
            vectors = (array("f", b64decode(each["embedding"])).tolist() for each in (await reply.json())["data"])
        return [(item, f"{item['name']}-{int(vector[0])}") for item, vector in zip(batch, vectors, strict=True)]

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        return chain.from_iterable(pairs for _, pairs in await window(post, by_rows(items), 4))


def unseen(items):
    seen = set()
    return (seen.add(item["id"]) or item for item in items if item["id"] not in seen)


async def crawl(items):
    found, pairs = list(items), []
    for item in unseen(found):
        pairs.append((item, await label_async(item)))
        if (number := item["id"] + 100) < int(COUNT):
            found += {"id": number, "name": f"item{number}"}, item
    return pairs


async def locked(items):
    import asyncio

    locks = [asyncio.Lock() for _ in range(1000)]

    async def in_turn(item):
        async with locks[item["id"] % 1000]:
            return await label_async(item)

    return await window(in_turn, items)


async def cached(items):
    """A cache that outlives the process, committed once."""
    import sqlite3

    async def look_up(item):
        if known := cache.execute("SELECT value FROM cache WHERE key = ?", [key := encode(item)]).fetchone():
            return known[0]
        cache.execute("INSERT INTO cache VALUES (?, ?)", (key, value := await label_async(item)))
        return value

    with sqlite3.connect("cache.db") as cache:
        cache.execute("CREATE TABLE cache (key PRIMARY KEY, value)")
        return await window(look_up, items)


def key_values(items):
    import sqlite3

    store = sqlite3.connect("kv.db", isolation_level=None)
    store.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE kv (key PRIMARY KEY, value)"
    )
    for item in items:
        store.execute("INSERT OR REPLACE INTO kv VALUES (?, ?)", (item["name"], label(item)))
        yield item, store.execute("SELECT value FROM kv WHERE key = ?", [item["name"]]).fetchone()[0]


async def nap(items, first_seconds=0):
    import asyncio

    async def sleep(item):
        if not first_seconds or item["id"] == 0:
            await asyncio.sleep(first_seconds)
        return label(item)

    return await window(sleep, items)


def select(items):
    import duckdb

    cursor = duckdb.connect("run.duckdb")
    for item in items:
        yield item, cursor.execute("SELECT ? || '-' || ?", [item["name"], item["id"]]).fetchone()[0]


def output_of(*command):
    import subprocess

    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def log(item):
    print("saw", item["name"], file=sys.stderr)
    return label(item)


def check(item):
    try:
        if item["id"] % 10 < 3:
            raise ValueError(f"bad {item['name']}")
    except ValueError as error:
        return print(error, file=sys.stderr)
    return label(item)


def ten_steps(item):
    value = item["id"]
    for _ in range(9):
        value += 1
    return f"{item['name']}-{value - 9}"


def by_rows(items, rows=100):
    return iter(lambda: list(islice(items, rows)), [])


def by_bytes(items):
    batch, size = [], 0
    for item in items:
        if size + (length := len(encode(item)) + 1) > 4000:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += length
    yield batch


def count_file(batch):
    with open(path := f"batch-{batch[0]['id']}.jsonl", "wb") as file:
        file.write(msgspec.json.Encoder().encode_lines(batch))
    return int(output_of("grep", "-c", "", path))


BATCHES = {"rows": by_rows, "bytes": by_bytes, "partitions": partial(by_rows, rows=-(-int(COUNT) // 8))}
BODIES = {
    "label": loop(label),
    "number": loop(lambda item: f"item{item}-{item}"),
    "stem": loop(lambda path: "item{0}-{0}".format(int(os.path.basename(path)))),
    "run": threads(lambda item: output_of("/bin/echo", label(item)).strip()),
    "http": on_loop(fetch),
    "python": threads(label),
    "async": on_loop(partial(window, label_async)),
    "unseen": lambda items: BODIES["async"](unseen(items)),
    **{body.__name__: on_loop(body) for body in (embed, crawl, locked, cached)},
    "llm": on_loop(ask),
    "kv": key_values,
    "echo": loop(lambda item: f"/bin/echo {label(item)}"),
    "sql": select,
    "log": loop(log),
    "sleep": on_loop(nap),
    "slow": on_loop(partial(nap, first_seconds=1)),
    "check": loop(check),
    "ten": loop(ten_steps),
    "nested": loop(lambda item: "".join([f"{part}" for part in (item["name"], "-", item["id"])])),
    **{mode: lambda items, cut=cut: loop(len)(cut(items)) for mode, cut in BATCHES.items()},
    **{f"{mode}-file": lambda items, cut=cut: threads(count_file)(cut(items)) for mode, cut in BATCHES.items()},
}

write(BODIES[BODY](read()))
