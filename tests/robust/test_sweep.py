"""FANFOLD_SWEEP=500 makes it a long sweep, and FANFOLD_SWEEP_SEED another one."""

import os
from contextlib import closing

import pytest
from robust.losses import ENVIRONMENT, Losses
from robust.sweep import Sweep

KILLS = -(-int(os.environ.get("FANFOLD_SWEEP", 40)) // len(Sweep.jobs))
JOBS = [pytest.param(name, marks=[pytest.mark.servers] * job.on_dask) for name, job in Sweep.jobs.items()]


@pytest.mark.timeout(120 + 10 * KILLS)
@pytest.mark.parametrize("job", JOBS)
def test_a_kill_at_any_moment_changes_no_result_and_repeats_only_effects_in_flight(job, server, tmp_path):
    with closing(Sweep(tmp_path, server, int(os.environ.get("FANFOLD_SWEEP_SEED", 1)))) as sweep:
        sweep.kill(job, KILLS)
    assert sweep.faults == []


@pytest.mark.parametrize("job", ["reuse", "kestra", "kept", "stream-per-table", "steps-add-reuse"])
def test_so_does_the_loss_of_the_machine_with_a_state_store(job, server, tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with closing(Losses(tmp_path, server, 1)) as sweep:
        sweep.kill(job, 1)
    assert sweep.faults == []
