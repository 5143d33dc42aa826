"""Everything that a run stores: one folder with one SQLite database, and a catalogue of the runs of a home."""

from fanfold.journal.catalogue import Catalogue, Entry
from fanfold.journal.folder import RunFolder, sync_tree
from fanfold.journal.reader import Reader
from fanfold.journal.records import Cause, FanOut, LogLine, Shape, State, StepRecord, item_key
from fanfold.journal.vault import Vault
from fanfold.journal.views import Results, Rows, StoredList
from fanfold.journal.writer import Journal

__all__ = [
    "Catalogue",
    "Cause",
    "Entry",
    "FanOut",
    "Journal",
    "LogLine",
    "Reader",
    "Results",
    "Rows",
    "RunFolder",
    "Shape",
    "State",
    "StepRecord",
    "StoredList",
    "Vault",
    "item_key",
    "sync_tree",
]
