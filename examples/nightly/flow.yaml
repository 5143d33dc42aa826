id: nightly
description: Compresses the files that are new or changed in a folder, and raises one alert if any fails.
inputs:
  inbox: {type: file}
  archive: {type: file}
  alerts: {type: string}
  settle: {type: string, default: 1m}
steps:
  - id: convert
    each: {glob: "{{ inputs.inbox }}/*.json", min_age: "{{ inputs.settle }}"}
    reuse: true
    steps:
      - id: validate
        python: convert.py:check
      - id: compress
        run: gzip -c {{ item }} > {{ inputs.archive }}/{{ item.name }}.gz
    result: "{{ item.name }}.gz"
on_error:
  - id: alert
    http:
      url: "{{ inputs.alerts }}"
      json: {text: "nightly failed: {{ error.message }}", causes: "{{ error.causes }}"}
    retry: 3
