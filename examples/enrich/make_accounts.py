"""Writes a workbook of invented accounts: python make_accounts.py FILE ROWS."""

import sys

import xlsxwriter

with xlsxwriter.Workbook(sys.argv[1], {"constant_memory": True}) as workbook:
    sheet = workbook.add_worksheet()
    sheet.write_row(0, 0, ["Account", "Region"])
    for row in range(1, int(sys.argv[2]) + 1):
        sheet.write_row(row, 0, [row, ("north", "south", "east", "west")[row % 4]])
