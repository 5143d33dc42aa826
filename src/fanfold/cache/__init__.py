"""What outlives a run in its home, so that work is not done twice."""

from fanfold.cache.keys import request_key
from fanfold.cache.reuse import ReuseRecords
from fanfold.cache.steps import StepCache, prune_cache

__all__ = ["ReuseRecords", "StepCache", "prune_cache", "request_key"]
