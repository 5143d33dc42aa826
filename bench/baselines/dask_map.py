"""dask_map.py ADDRESS COUNT SECONDS: items that each wait so long, on Dask alone, with nothing recorded."""

import sys
import time

from distributed import Client

address, count, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
with Client(address) as client:
    print(len(client.gather(client.map(lambda n: time.sleep(seconds) if seconds else None, range(count), pure=False))))
