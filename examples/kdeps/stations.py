"""A weather service for the example, with invented readings. It takes a port, and listens on this machine only."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RAIN = {"harbour": [0, 4, 11, 0, 2], "ridge": [7, 19, 23, 5, 0], "orchard": [0, 0, 6, 1, 0]}


class Stations(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/stations/")
        self.send_response(200 if name in RAIN else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        reply = {"station": name, "rain": RAIN[name]} if name in RAIN else {"error": "no such station"}
        self.wfile.write(json.dumps(reply).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Stations)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
