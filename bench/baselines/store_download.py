"""Downloads all the objects of a bucket to files, 16 at once, with bare obstore."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from obstore.store import S3Store

store = S3Store(sys.argv[1], client_options={"allow_http": True})
keys = [entry["path"] for page in store.list() for entry in page]
Path("objects").mkdir()
with ThreadPoolExecutor(16) as threads:
    list(threads.map(lambda key: Path("objects", key.replace("/", "-")).write_bytes(store.get(key).bytes()), keys))
