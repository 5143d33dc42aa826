"""Run a command, and write its exit code, seconds, peak memory and processor seconds to a file.

This is a process of its own because a child's peak memory starts at that of its parent.
"""

import os
import sys
import time

report, *command = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(report, "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, peak_bytes, usage.ru_utime + usage.ru_stime, file=file)
