"""What a result file could not hold as it was."""

import msgspec


class Changes(msgspec.Struct):
    """Numbers of cells."""

    escaped: int = 0  # got a ', because a spreadsheet could run them
    cut: int = 0  # text beyond what a workbook's cell holds
    rounded: int = 0  # times finer than a workbook's
    masked: bool = False  # some held a secret

    def notices(self, name: str) -> list[str]:
        said = [
            (self.escaped, "got a leading ', or a spreadsheet could run it as a formula. --exact turns this off."),
            (self.cut, "had its text cut at 32,767 characters. A .csv, .jsonl or .parquet file keeps it all."),
            (self.rounded, "had its time cut to milliseconds. A .csv, .jsonl or .parquet file keeps it all."),
        ]
        masked = [f"{name} has *** where a value held the text of a secret."] * self.masked
        return masked + [
            f"{name}: {f'each of {count:,} cells' if count > 1 else '1 cell'} {what}" for count, what in said if count
        ]
