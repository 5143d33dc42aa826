"""The command line, with so many seconds added to each put to a folder, as a cloud's store would take."""

import sys
import time

from fanfold.__main__ import main
from fanfold.storage.folder import FolderStore

SECONDS = float(sys.argv.pop(1))


def slowed(put):
    def call(*arguments, **options):
        time.sleep(SECONDS)
        return put(*arguments, **options)

    return call


FolderStore.put, FolderStore.put_if = slowed(FolderStore.put), slowed(FolderStore.put_if)
main()
