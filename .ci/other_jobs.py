"""With the given `fanfold` program, do what depends most on the versions of Python and of the libraries."""

import json
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


def fanfold(*arguments: str) -> str:
    return subprocess.run([sys.argv[1], *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


with (
    tempfile.TemporaryDirectory() as folder,
    HTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server,
):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    Path(folder, "note.txt").write_text("no JSON")
    Path(folder, "names.csv.zst").write_bytes(zstd.compress(b"name\nnote.txt\n"))
    Path(folder, "cron.yaml").write_text(json.dumps({"triggers": [{"cron": "*/5 * * * * *"}], "steps": [{"set": 1}]}))

    fanfold("each", "names.csv.zst", "--quiet", "--http", url + "/{{ item.name }}", "-o", "out.parquet")
    query = f"select text from '{url}/out.parquet'"
    assert fanfold("each", "--sql", query, "--quiet", "--", "echo", "{{ item.text }}") == "no JSON\n"
    assert fanfold("each", "out.parquet", "--workers", "1", "--quiet", "--", "echo", "{{ item.status }}") == "200\n"
    fanfold("check", "cron.yaml")
