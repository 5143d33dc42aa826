"""Start Workflow per Entity with a sub-workflow that has no effects, against Huey."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import fanfold

_PARENT = """
id: parent
inputs:
  entities: {type: file}
steps:
  - id: per_entity
    start_workflow_per_entity: {entities: "{{ inputs.entities }}", workflow: child, parallel_execution: 4}
"""
_CHILD = """
id: child
inputs:
  entity: {type: json}
steps:
  - id: label
    set: "{{ inputs.entity.name }}-{{ inputs.entity.id }}"
  - id: flat
    assert: "steps.label == 'item' + inputs.entity.id + '-' + inputs.entity.id"
"""


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, quick=50_000)
    files = {"parent.yaml": _PARENT, "child.yaml": _CHILD}
    job = fanfold("run", "parent.yaml", "-i", f"entities={bench.items(count)}", items=count, files=files)
    yield bench.against_huey(f"Start Workflow per Entity, {count:,} entities", job, times=15)
