# Fetches each weather station's readings, works out its rainfall, and sums up.
#
#   python examples/kdeps/stations.py &
#   fanfold run examples/kdeps/workflow.yaml &
#   curl localhost:16395/process -H 'Content-Type: application/json' -d @examples/kdeps/request.json
resources:
  - id: fetch-readings
    items: "{{input.items}}"
    skip: "{{item.retired == true}}"
    config:
      url: "{{env('STATIONS_URL') ?: 'http://127.0.0.1:8765'}}/stations/{{item.station}}"
      timeout: 5s
      retry: {maxAttempts: 3, backoff: 200ms}

  - id: rainfall
    dependsOn: [fetch-readings]
    items: "{{filter(fetch-readings, 'success == true')}}"
    config:
      data:
        station: "{{item.data.station}}"
        millimetres: "{{sum(item.data.rain)}}"
        dryDays: "{{count(item.data.rain, # == 0)}}"

  - id: summary
    dependsOn: [rainfall]
    config:
      data:
        stations: "{{map(rainfall, .data)}}"
        millimetres: "{{sum(rainfall, .data.millimetres)}}"
        unanswered: "{{map(filter(fetch-readings, !.success), .item.station)}}"
