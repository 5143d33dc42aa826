"""What the peers' scripts share: their arguments, the work for one item, and the file of results.

Usage: SCRIPT light|http|process SOURCE AT_ONCE SERVER
"""

import json
import subprocess
import sys
from urllib.request import urlopen

WORKLOAD, SOURCE, SERVER = sys.argv[1], sys.argv[2], sys.argv[4]
AT_ONCE = int(sys.argv[3])


def light(item):
    double = item["id"] * 2
    return f"{item['name']}-{double}"


def http(item):
    with urlopen(f"{SERVER}/items/{item['id']}") as reply:
        return {"status": reply.status, "json": json.load(reply)}


def process(item):
    stdout = subprocess.run(["/bin/echo", str(item)], capture_output=True, text=True, check=True).stdout
    sys.stdout.write(stdout)
    return stdout


work = {"light": light, "http": http, "process": process}[WORKLOAD]


def run(fan_out):
    with open(SOURCE) as lines:
        items = [json.loads(line) for line in lines]
    results = fan_out(items)
    with open("out.jsonl", "w") as out:
        for item, result in zip(items, results, strict=True):
            out.write(json.dumps({"item": item, "result": result}) + "\n")
