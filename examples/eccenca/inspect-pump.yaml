id: inspect-pump
inputs:
  entity: {type: json}
steps:
  - id: report
    log: >-
      {{ inputs.entity.pump }} at {{ inputs.entity.site or 'an unknown site' }}:
      {{ 'service due' if inputs.entity.hours | int > 5000 else 'in order' }}
