"""Downloads an object and uploads it again, through bare obstore or through Fanfold's storage layer."""

import sys
from pathlib import Path

way, bucket = sys.argv[1:]
if way == "obstore":
    from obstore.store import S3Store

    store = S3Store(bucket, client_options={"allow_http": True})
    with open("copy", "wb") as copy:
        copy.writelines(store.get("large").stream(1 << 20))
    store.put("copy", Path("copy"))
else:
    import shutil

    from fanfold.storage.files import open_file, replacing

    with open_file(f"s3://{bucket}/large") as file, replacing(f"s3://{bucket}/copy") as draft, draft.open("wb") as copy:
        shutil.copyfileobj(file.stream, copy, 1 << 20)
