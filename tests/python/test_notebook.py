"""A real kernel, which has no widgets."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from support import PATIENCE_SECONDS, lines, wait_until

import fanfold

EXAMPLE = Path(__file__).parents[2] / "examples/notebook/summarise.ipynb"

CELL = """
import os, time, fanfold

@fanfold.step
def pay(n):
    print(n, file=open("paid", "a"))

def work(n):
    pay(n)
    while n == 2 and not os.path.exists("release"):
        time.sleep(0.01)
    pay(-n - 1)
    return n * 2
"""


class Kernel(KernelManager):
    kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])

    def connect(self):
        self.cells = self.client()
        self.cells.start_channels()
        self.cells.wait_for_ready(PATIENCE_SECONDS)

    def run(self, code, watch=lambda text: None):
        """All that the cell shows, as text."""
        shown = []

        def note(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain") or "")
            shown[-1] += f"{content['ename']}: {content['evalue']}" if "ename" in content else ""
            watch(shown[-1])

        self.cells.execute_interactive(code, output_hook=note, timeout=PATIENCE_SECONDS, stop_on_error=False)
        return "\n".join(filter(None, shown))


@pytest.fixture
def kernel(home, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(home.parent / "ipython"))
    kernel = Kernel(ip="127.0.0.1")
    kernel.start_kernel()
    kernel.connect()
    yield kernel
    kernel.cells.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_a_cell_is_interrupted_the_kernel_restarted_and_the_cell_run_again(kernel):
    asked = []

    def interrupt_at_the_third_item(text):
        if text.startswith("2/5") and not asked:
            asked.append(wait_until(lambda: "2" in lines("paid")))
            kernel.interrupt_kernel()
        if "Stopping once" in text:
            Path("release").touch()

    kernel.run(CELL)
    assert "KeyboardInterrupt" in kernel.run("fanfold.each(range(5), work, concurrency=1)", interrupt_at_the_third_item)
    assert (fanfold.get().state, lines("paid")) == ("interrupted", ["0", "-1", "1", "-2", "2"])

    kernel.cells.stop_channels()
    kernel.restart_kernel(now=True)
    kernel.connect()
    kernel.run(CELL)
    assert "resume=True" in kernel.run("fanfold.each(range(5), work, concurrency=1)")
    assert "[0, 2, 4, 6, 8]" in kernel.run("run = fanfold.each(range(5), work, resume=True); run.values()")
    assert set(Counter(lines("paid")).values()) == {1}

    through_duckdb = "fanfold.each(fanfold.Query('select * from \"out.parquet\"'), lambda row: row['result']).values()"
    assert "[0, 2, 4, 6, 8]" in kernel.run(f"run.save('out.parquet'); {through_duckdb}")
    blocking = "async def twice(n): return n * 2\n[row.result for row in fanfold.start([1, 2], twice)]"
    assert "[2, 4]" in kernel.run(blocking)


def test_the_example_notebook_runs(kernel):
    cells = [cell["source"] for cell in json.loads(EXAMPLE.read_text())["cells"] if cell["cell_type"] == "code"]
    shown = "\n".join(kernel.run("".join(source)) for source in cells)
    assert "Error" not in shown
    assert "40/40, 40 succeeded, success" in shown
    assert "Summary(text='REPORT 1, PAGE 1 / REPORT 1, PAGE 2', chunks=2)" in shown
    assert "2 3" in shown.splitlines()
