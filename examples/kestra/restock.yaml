id: restock
namespace: shop.warehouse
description: Works out how many units to order, with one subflow for each article.

inputs:
  - id: stock
    type: FILE
    defaults: stock.csv

tasks:
  - id: rows
    type: io.kestra.plugin.serdes.csv.CsvToIon
    from: "{{ inputs.stock }}"

  - id: articles
    type: io.kestra.plugin.core.flow.ForEachItem
    items: "{{ outputs.rows.uri }}"
    namespace: shop.warehouse
    flowId: shortfall
    inputs:
      article: "{{ fromIon(read(taskrun.items)) }}"

  - id: orders
    type: io.kestra.plugin.serdes.json.IonToJson
    from: "{{ outputs.articles_merge.subflowOutputs }}"
    newLine: false

outputs:
  - id: units
    type: INT
    value: "{{ read(outputs.orders.uri) | jq('map(.units) | add') | first }}"
