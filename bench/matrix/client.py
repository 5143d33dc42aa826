"""Start a server, post it one file, print the results of its reply and stop it: client.py FILE COMMAND..."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

with subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE, text=True) as server:
    try:
        url = next(found[1] for line in server.stderr if (found := re.search(r" at (http://\S+)", line)))
        with urlopen(
            Request(f"{url}/rows", Path(sys.argv[1]).read_bytes(), {"Content-Type": "application/json"})
        ) as reply:
            print("\n".join(json.load(reply)["outputs"]["rows"]))
    finally:
        server.terminate()
        sys.stderr.write(server.stderr.read())
