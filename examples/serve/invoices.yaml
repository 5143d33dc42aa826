# Totals the lines of an order whenever one is posted, and a sample order every weekday morning.
#   fanfold serve examples/serve
#   curl localhost:8080/orders -d '{"lines": [{"sku": "tea", "count": 2}, {"sku": "mug", "count": 1}]}'
id: invoices
description: Price the lines of an order.
inputs:
  lines: {type: json}
vars:
  cents: {tea: 450, mug: 1200, spoon: 275}
triggers:
  - id: order
    webhook: /orders
    wait: true
    inputs:
      lines: "{{ trigger.body.lines }}"
  - id: morning
    cron: "30 7 * * 1-5"
    timezone: Europe/Lisbon
    labels: {purpose: check}
    inputs:
      lines: [{sku: spoon, count: 1}]
steps:
  - id: lines
    each: "{{ inputs.lines }}"
    steps:
      - id: price
        set: "{{ vars.cents[item.sku] * item.count }}"
outputs:
  cents: "{{ steps.lines.results | sum }}"
