"""Fanfold beside its baselines, in one run: `python -m bench --help`."""
