"""Reads the records of a bucket's parts with bare obstore, eight at once, and writes them back as one object."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from obstore.store import S3Store

store = S3Store(sys.argv[1], client_options={"allow_http": True})
keys = [found["path"] for page in store.list("parts") for found in page]
with ThreadPoolExecutor(8) as threads, open("out.jsonl", "w", encoding="utf-8") as out:
    for part in threads.map(lambda key: bytes(store.get(key).bytes()), keys):
        out.writelines(json.dumps({"item": json.loads(line)}) + "\n" for line in part.splitlines())
with open("out.jsonl", "rb") as out:
    store.put("out.jsonl", out)
