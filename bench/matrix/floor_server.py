"""The floor of `fanfold serve`: one route on FastAPI and uvicorn, with nothing recorded."""

import socket
import sys

import msgspec
import uvicorn
from fastapi import FastAPI, Request, Response
from functions import label

app = FastAPI()


@app.post("/rows")
async def rows(request: Request):
    results = list(map(label, msgspec.json.decode(await request.body())))
    return Response(msgspec.json.encode({"outputs": {"rows": results}}))


listener = socket.create_server(("127.0.0.1", 0))
print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
