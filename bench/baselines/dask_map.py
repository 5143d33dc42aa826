"""Items of 10 ms on Dask alone, with nothing recorded."""

import sys
import time

from distributed import Client

with Client(sys.argv[1]) as client:
    print(len(client.gather(client.map(lambda n: time.sleep(0.01), range(int(sys.argv[2])), pure=False))))
