"""Making xlsx files."""

import io

import openpyxl


def workbook(*sheets, formats=None):
    """A file with these lists of rows. `formats` gives number formats by cell, such as B2."""
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    book.save(data := io.BytesIO())
    return data.getvalue()
