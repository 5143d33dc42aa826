"""The command line, with so many seconds added to each put to a bucket, as a cloud's would take."""

import sys
import time

from fanfold.__main__ import main
from fanfold.storage.bucket import Bucket

SECONDS = float(sys.argv.pop(1))


def slowed(put):
    def call(*arguments, **options):
        time.sleep(SECONDS)
        return put(*arguments, **options)

    return call


Bucket.put, Bucket.put_if = slowed(Bucket.put), slowed(Bucket.put_if)
main()
