"""How many calls travel together. Each worker has one chunk in hand and one waiting."""

from fanfold.tasks.base import Context

CHUNK_SECONDS = 0.025
SLOW_SECONDS = 2 * CHUNK_SECONDS  # the calls behind one that has run so long are sent elsewhere
MOST_CALLS = 512  # in a chunk


class Timing:
    """The duration of recent calls. Until one has ended, each is taken to fill a chunk."""

    __slots__ = ("chunk_size", "measured", "seconds")

    def __init__(self) -> None:
        self.seconds = CHUNK_SECONDS
        self.chunk_size = 1
        self.measured = False

    def observe(self, seconds: float, calls: int) -> None:
        mean = min(seconds / calls, SLOW_SECONDS)  # or one slow call would keep the chunks small for long
        self.seconds = (self.seconds + mean) / 2 if self.measured else mean
        self.measured = True
        self.chunk_size = max(1, int(CHUNK_SECONDS / max(self.seconds, CHUNK_SECONDS / MOST_CALLS)))


def raise_if_stopping(context: Context) -> None:
    """For a call that waits for a worker. Its clock stays off: the time-out is counted where it runs."""
    context.clock(running=True)
    context.clock(running=False)
