"""The leaderboard as text. Whatever a user wrote stays text in every format."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestration.leaderboard import Row
from orchestration.sheets import sheets

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def print_table(rows: Sequence[Row]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 200
    for sheet in sheets(rows):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place, heading in enumerate(sheet.headings):
            numeric = place in sheet.figures
            table.add_column(heading, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
        for line, best in zip(sheet.lines, sheet.best, strict=True):
            table.add_row(*map(Text, line), style="bold" if best else None)
        console.print()
        console.print(Text(sheet.title, style="bold"))
        console.print(table)
        for note in sheet.notes:
            console.print(Text(note, style="dim"))


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps(rows, indent=2, ensure_ascii=False)


def as_csv(rows: Sequence[Row]) -> str:
    def field(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False)
        # A spreadsheet would run these as formulas.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([list(rows[0]), *([field(value) for value in row.values()] for row in rows)])
    return text.getvalue().rstrip("\n")


def as_markdown(rows: Sequence[Row]) -> str:
    def escaped(text: str) -> str:
        # An underscore within a word is plain already, and most settings have one.
        return re.sub(r"([\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    blocks = []
    for sheet in sheets(rows):
        rule = line(["--:" if place in sheet.figures else "---" for place in range(len(sheet.headings))])
        body = [line([escaped(cell) for cell in cells]) for cells in sheet.lines]
        blocks += [f"**{escaped(sheet.title.strip())}**", "\n".join([line(sheet.headings), rule, *body])]
        blocks += [escaped(note) for note in sheet.notes]
    return "\n\n".join(blocks)


def as_latex(rows: Sequence[Row]) -> str:
    """Needs the booktabs package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    tables = []
    for sheet in sheets(rows):
        caption = escaped(" ".join([f"{sheet.title}.", *sheet.notes]))
        head = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * len(sheet.figures)}}}",
            r"\toprule",
        ]
        body = [
            " & ".join(map(escaped, cells[: sheet.figures.stop])) + r" \\" for cells in (sheet.headings, *sheet.lines)
        ]
        body.insert(1, r"\midrule")
        tables.append("\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(tables)


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
