"""Findings from reading a data file."""

from modinf_pymc._diagnostics.codes._code import caution, info

CODES = {
    "windows_encoding": info("The file was decoded as Windows-1252."),
    "multiline_cell": caution("A quoted cell that starts in line {line} runs over several lines."),
    "skipped_title": info("Skipped what is above the table, starting with {text}."),
    "error_cells": caution(
        "The workbook has cells with errors such as #DIV/0!. Any in this table were read as missing."
    ),
    "sheet_chosen": info("Read the sheet {sheet!r}, of {sheets}."),
    "nested_records": info("Read the records under the key {key!r}."),
    "row_names": info(
        "The header is one cell short, so the first cell of each row, such as {example}, was left out as one of R's "
        "row names. To keep them, add a name at the start of the header."
    ),
    "no_header": info("The file has no header, so its column was named {column!r}."),
    "skipped_footer": info("Skipped the footer, from {place} on."),
    "skipped_preamble": info("Skipped what is above the header in {place}, starting with {text}."),
    "unnamed_columns": info("Columns without a name were named by position: {columns}."),
    "skipped_empty_rows": info("Skipped {count} empty {noun}, starting with {place}."),
    "rounded_integer": caution("Column {column!r} is not all integers, so {cell} became the nearest float."),
    "unnamed_index": info(
        "The index that pandas saved was left out, since it has no name. Name it to read it as a column."
    ),
    "unused_option": info("The option {option} does not apply to {kind}."),
    "column_matched": info("Read the column {found!r} as {column!r}."),
    "skipped_totals": info("Skipped {count:,} of the rows as totals, starting with {place}."),
    "leading_zero": info("Column {column!r} was kept as text, because {cell} has a leading zero."),
    "number_among_words": info("Column {column!r} is mostly words, so {cell} was kept as text."),
    "read_as_missing": info("In column {column!r}, {spellings} was read as missing."),
    "skipped_files": info("Did not read what does not look like a data file: {files}."),
    "empty_file": info("{file} has no rows."),
    "text_in_all_files": info("Read {columns:list} as text in all files, as it is in some."),
    "more_file_notes": info("There were {count:,} more notes on reading the files."),
}
