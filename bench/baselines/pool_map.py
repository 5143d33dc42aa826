"""pool_map.py processes|threads COUNT FUNCTION NUMBERS: a function of work.py for every line, to out.jsonl."""

import json
import sys

sys.path.insert(0, "")
import work

if __name__ == "__main__":
    kind, count, name, numbers = sys.argv[1:]
    if kind == "processes":
        from multiprocessing import Pool
    else:
        from concurrent.futures import ThreadPoolExecutor as Pool
    with open(numbers) as lines, Pool(int(count)) as pool, open("out.jsonl", "w") as out:
        items = lines.read().splitlines()
        for item, result in zip(items, pool.map(getattr(work, name), items), strict=True):
            out.write(json.dumps({"item": item, "result": result}) + "\n")
