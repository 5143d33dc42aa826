id: inspect
description: Start the workflow `inspect-pump` for every pump in an RDF file.
steps:
  - id: pumps
    start_workflow_per_entity:
      entities:
        sparql: |
          PREFIX plant: <https://example.com/plant#>
          SELECT ?pump ?hours ?site WHERE {
            ?pump a plant:Pump; plant:hours ?hours.
            OPTIONAL { ?pump plant:site ?site }
          } ORDER BY ?pump
        on: plant.ttl
      workflow: inspect-pump
      parallel_execution: 2
      forward_entities: true
outputs:
  inspected: "{{ steps.pumps.entities | map(attribute='pump') | list }}"
