"""Everything that a run stores: one folder with one SQLite database, and a catalogue of the runs of a home."""

from fanfold.journal.catalogue import Catalogue, Entry
from fanfold.journal.codec import NOTHING
from fanfold.journal.folder import RunFolder, sync_tree
from fanfold.journal.reader import Reader, find_fanout
from fanfold.journal.records import (
    Cause,
    Checkpoint,
    Checkpoints,
    FanOut,
    LogLine,
    Part,
    Shape,
    Standing,
    State,
    Tally,
    item_key,
    numbered_causes,
)
from fanfold.journal.repeats import repeats
from fanfold.journal.vault import SHORTEST_SECRET, Vault
from fanfold.journal.views import Results, Rows, StoredList
from fanfold.journal.writer import Journal

__all__ = [
    "NOTHING",
    "SHORTEST_SECRET",
    "Catalogue",
    "Cause",
    "Checkpoint",
    "Checkpoints",
    "Entry",
    "FanOut",
    "Journal",
    "LogLine",
    "Part",
    "Reader",
    "Results",
    "Rows",
    "RunFolder",
    "Shape",
    "Standing",
    "State",
    "StoredList",
    "Tally",
    "Vault",
    "find_fanout",
    "item_key",
    "numbered_causes",
    "repeats",
    "sync_tree",
]
