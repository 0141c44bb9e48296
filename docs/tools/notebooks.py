"""A gallery page as a Jupyter notebook that has already been run."""

import base64
import re

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from docs.tools.outputs import png
from docs.tools.runner import Shown

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook(text: str, shown: list[Shown]) -> str:
    """The notebook's JSON: a cell for each example, and one for the prose between two."""
    cells, position = [], 0
    for count, one in enumerate(shown, 1):
        cells += _prose(text[position : one.example.place.start()])
        outputs = [new_output("stream", name="stdout", text=one.text)] if one.text else []
        for figure in one.figures:
            outputs.append(new_output("display_data", {"image/png": base64.b64encode(png(figure)).decode()}))
        cells.append(new_code_cell(one.example.code.rstrip(), execution_count=count, outputs=outputs))
        position = one.example.place.end()
    book = new_notebook(cells=cells + _prose(text[position:]), metadata={"kernelspec": KERNEL})
    nbformat.validate(book)
    return nbformat.writes(book)


def _prose(text: str) -> list[nbformat.NotebookNode]:
    """Links within the manual become plain words, as they would lead nowhere from a downloaded file."""
    text = re.sub(r"\[([^\]]*)\]\((?!https?:)[^)]*\)", r"\1", text).strip()
    return [new_markdown_cell(text)] if text else []
