# Price every parcel of a day's dispatch list, and save the quotes as a workbook.
# One parcel has a mistyped weight: it fails alone, and its row in the workbook says why.
id: quotes
inputs:
  parcels: {type: file}
steps:
  - id: parcels
    each: "{{ inputs.parcels }}"
    concurrency: 8
    tolerate: 5%
    steps:
      - id: quote
        python: tariff.py:quote
    save: quotes.xlsx
outputs:
  quoted: "{{ steps.parcels.success }}"
  refused: "{{ steps.parcels.failed }}"
