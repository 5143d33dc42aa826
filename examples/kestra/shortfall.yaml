id: shortfall
namespace: shop.warehouse

inputs:
  - id: article
    type: JSON

tasks:
  - id: units
    type: io.kestra.plugin.core.debug.Return
    format: "{{ max(0, (inputs.article.minimum | number) - (inputs.article.on_hand | number)) }}"

  - id: report
    type: io.kestra.plugin.core.log.Log
    runIf: "{{ outputs.units.value }}"
    message: "Order {{ outputs.units.value }} of {{ inputs.article.sku }}"

outputs:
  - id: sku
    type: STRING
    value: "{{ inputs.article.sku }}"
  - id: units
    type: INT
    value: "{{ outputs.units.value }}"
