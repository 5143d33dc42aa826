id: crawl
description: Visits every page that can be reached from the first, within limits for each host.
inputs:
  start: {type: string, default: "http://127.0.0.1:8765/pages/0"}
steps:
  - id: pages
    each: ["{{ inputs.start }}"]
    as: url
    concurrency: 12
    per: url.split('/')[2]
    per_concurrency: 4
    per_rate: 500/s
    steps:
      - id: get
        http: "{{ url }}"
        retry: 2
    result: "{{ result.text | regex_search('<title>(.*?)</title>', 1) }}"
    more: steps.get.text | regex_findall('href="(http://127[.]0[.]0[.]1:[^"]+)"')
    max_items: 10000
    save: pages.csv
