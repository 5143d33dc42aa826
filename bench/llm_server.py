"""A stand-in for a provider of language models: chat with an optional limit of tokens, embeddings, and batches.

It takes the limit in tokens a second, or 0, and how many requests must be in batches before any of those ends. It
prints its port, and ends when its standard input closes.
"""

import asyncio
import json
import socket
import struct
import sys
import time
from base64 import b64encode

import uvloop
from aiohttp import web

TOKENS_PER_SECOND, SUSPENDED = map(float, sys.argv[1:])
BURST_SECONDS = 1  # providers enforce a limit by the minute over shorter periods too
DELAY_SECONDS = 0.05
VECTOR_TAIL = struct.pack("<767f", *(1 / n for n in range(1, 768)))

routes = web.RouteTableDef()
files, batches = {}, {}
meter = {"tokens": 0, "answered": 0, "refused": 0, "first": 0.0, "last": 0.0, "left": 0.0, "submitted": 0}


def completion(body):
    prompt = body["messages"][-1]["content"]
    message = {"role": "assistant", "content": json.dumps({"echo": prompt, "long": len(prompt) > 9})}
    answer = 20 + sum(prompt.encode()) * 37 % 100
    usage = {"prompt_tokens": 60, "completion_tokens": answer, "total_tokens": 60 + answer}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    about = {"id": "c", "object": "chat.completion", "created": 1, "model": body["model"]}
    return about | {"choices": choices, "usage": usage}


@routes.post("/v1/chat/completions")
async def chat(request):
    reply, now = completion(await request.json()), time.monotonic()
    tokens = reply["usage"]["total_tokens"]
    left = min(meter["left"] + (now - meter["last"]) * TOKENS_PER_SECOND, TOKENS_PER_SECOND * BURST_SECONDS)
    meter.update(first=meter["first"] or now, last=now, left=left)
    if TOKENS_PER_SECOND and tokens > left:
        meter["refused"] += 1
        return web.json_response({"error": {"code": "rate_limit_exceeded"}}, status=429, headers={"retry-after": "1"})
    meter.update(left=left - tokens, tokens=meter["tokens"] + tokens, answered=meter["answered"] + 1)
    await asyncio.sleep(DELAY_SECONDS)
    return web.json_response(reply)


@routes.post("/v1/embeddings")
async def embed(request):
    """A vector starts with the number that ends its text."""
    texts = (await request.json())["input"]
    vectors = (struct.pack("<f", int(text.rpartition("-")[2])) + VECTOR_TAIL for text in texts)
    data = [{"index": index, "embedding": b64encode(vector).decode()} for index, vector in enumerate(vectors)]
    return web.json_response({"data": data, "usage": {"prompt_tokens": len(texts), "total_tokens": len(texts)}})


@routes.get("/meter")
async def read_meter(request):
    return web.json_response(meter)


@routes.post("/v1/files")
async def upload(request):
    content = (await request.post())["file"].file.read()
    files[name := f"file-{len(files)}"] = content
    return web.json_response({"id": name})


@routes.post("/v1/batches")
async def submit(request):
    file = (await request.json())["input_file_id"]
    meter["submitted"] += files[file].count(b"\n")
    batches[file] = {"id": file, "status": "in_progress"}
    return web.json_response(batches[file])


@routes.get("/v1/batches/{id}")
async def look(request):
    batch = batches[request.match_info["id"]]
    if meter["submitted"] >= SUSPENDED:
        batch.update(status="completed", output_file_id=batch["id"])
    return web.json_response(batch)


@routes.get("/v1/files/{id}/content")
async def results(request):
    lines = (
        json.dumps({"custom_id": each["custom_id"], "response": {"status_code": 200, "body": completion(each["body"])}})
        for each in map(json.loads, files[request.match_info["id"]].splitlines())
    )
    return web.Response(text="\n".join(lines))


async def main():
    app = web.Application(client_max_size=1 << 28)
    app.add_routes(routes)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    listening = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listening, backlog=1024).start()
    print(listening.getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


uvloop.run(main())
