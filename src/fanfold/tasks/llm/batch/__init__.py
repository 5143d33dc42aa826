"""`mode: batch`: requests go through OpenAI's batch API, while their items wait on disk.

An item's token names its batch and its line, and is committed with the batch's receipt before that is submitted. The
batch carries the same name in its metadata. So after a crash the provider can be asked for it, and none goes twice.
"""

from fanfold.tasks.llm.batch.service import collect, submit

__all__ = ["collect", "submit"]
