id: enrich
description: Adds each account's invoices to a workbook, through an API with pages, tokens and a rate limit.
inputs:
  accounts: {type: file}
  api: {type: string, default: "http://127.0.0.1:8765"}
  out: {type: string, default: enriched.xlsx}
steps:
  - id: accounts
    each: "{{ inputs.accounts }}"
    concurrency: 50
    steps:
      - id: invoices
        http:
          url: "{{ inputs.api }}/accounts/{{ item.account }}/invoices"
          auth:
            oauth2:
              token_url: "{{ inputs.api }}/token"
              client_id: demo
              client_secret: "{{ secret('billing') }}"
          paginate: link
        retry: 3
    result:
      invoices: "{{ steps.invoices.items | length }}"
      billed: "{{ steps.invoices.items | sum(attribute='amount') }}"
    save: "{{ inputs.out }}"
