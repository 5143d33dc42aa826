"""Memory follows the window, not the input or the results."""

import subprocess
import sys

from support import COMMAND, write, write_ids

import fanfold

# A small parent of its own, since a forked child starts with its parent's peak.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)))
"""


def peak_megabytes(*arguments):
    return float(subprocess.check_output([sys.executable, "-c", MEASURE, *COMMAND, *arguments]))


def test_batches_of_one_row_cost_no_file_and_no_memory_each(home):
    write("flow.yaml", "steps: [{each: users.csv, batch: {rows: 1}, steps: [{set: '{{ item[0].id }}'}]}]")
    write_ids("users.csv", 10_000)
    small = peak_megabytes("run", "flow.yaml")
    write_ids("users.csv", 100_000)

    assert peak_megabytes("run", "flow.yaml") <= 1.25 * small
    assert fanfold.get().counts.success == 100_000
    assert len(list(home.rglob("*"))) < 30


def test_the_sum_of_the_results_does_not_sink_the_run(home):
    write_ids("users.csv", 300)
    assert peak_megabytes("each", "users.csv", "--", "printf", "%01000000d", "{{ item.id }}") < 150
    assert peak_megabytes("results") < 150
    run = fanfold.get()
    assert [(len(text := row.result["stdout"]), int(text[-3:])) for row in run.results()] == [
        (1_000_000, id) for id in range(300)
    ]
    fanfold.prune()
