# Sorts support tickets with a language model. docs/llm.md walks through it.
id: classify-tickets
steps:
  - id: tickets
    each: tickets.csv
    concurrency: 4
    steps:
      - id: ask
        retry: 2
        llm:
          system: You route the support tickets of a bicycle hire service.
          prompt: |
            Pick the team for this ticket, and say whether it is urgent.

            {{ item.text }}
          schema:
            type: object
            properties:
              team: {enum: [billing, repairs, app, other]}
              urgent: {type: boolean}
            required: [team, urgent]
            additionalProperties: false
          temperature: 0
          max_tokens: 60
          price: {input: 0.15, output: 0.60}  # per million tokens; put your provider's here
          budget: $1
    result: "{{ steps.ask.json }}"
    save: classified.csv
