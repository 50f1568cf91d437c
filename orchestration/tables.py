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

from orchestration.leaderboard import Row, comparable
from search_spaces.rows import spell

_HEADINGS = ("Method", "Test %", "Val %", "Concepts", "CEA %", "Trials", "Chosen setting")
_NUMERIC = range(1, 6)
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
    for group in comparable(rows):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place, heading in enumerate(_HEADINGS):
            numeric = place in _NUMERIC
            table.add_column(heading, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
        for row in group:
            table.add_row(*map(Text, _cells(row)), style="bold" if row["rank"] == 1 else None)
        console.print()
        console.print(Text(_title(group), style="bold"))
        console.print(table)
        for note in _notes(group):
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

    rule = line(["--:" if place in _NUMERIC else "---" for place in range(len(_HEADINGS))])
    blocks = []
    for group in comparable(rows):
        body = [line([escaped(cell) for cell in _cells(row)]) for row in group]
        blocks += [f"**{escaped(_title(group).strip())}**", "\n".join([line(_HEADINGS), rule, *body])]
        blocks += [escaped(note) for note in _notes(group)]
    return "\n\n".join(blocks)


def as_latex(rows: Sequence[Row]) -> str:
    """Needs the booktabs package."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells[:-1])) + r" \\"

    tables = []
    for group in comparable(rows):
        caption = escaped(" ".join([f"{_title(group)}.", *_notes(group)]))
        head = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            r"\begin{tabular}{lrrrrr}",
            r"\toprule",
        ]
        body = [line(_HEADINGS), r"\midrule", *(line(_cells(row)) for row in group)]
        tables.append("\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(tables)


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}


def _title(group: Sequence[Row]) -> str:
    row = group[0]
    shots = "" if row["shots"] == "all" else f"{row['shots']}-shot, "
    seeds = f"{row['seeds']} seed{'s' if row['seeds'] > 1 else ''}"
    return f"{row['dataset']}: {row['classes']} classes, {shots}encoder {row['encoder']}, {seeds}"


def _cells(row: Row) -> list[str]:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{100 * share:.1f}"

    spread = "" if row["accuracy_std"] is None else f" ± {percent(row['accuracy_std'])}"
    chosen = {name: row["params"][name] for name in row["searched"]} if row["params"] else {}
    return [
        row["row"],
        percent(row["accuracy"]) + spread,
        percent(row["val_accuracy"]),
        "-" if row["concepts"] is None else f"{row['concepts']:.0f}",
        percent(row["cea"]),
        str(row["trials"]),
        ", ".join(f"{name}: {spell(_rounded(value))}" for name, value in chosen.items()),
    ]


def _rounded(value: Any) -> Any:
    """Three digits, but every digit of a value such as 0.9997, which was typed and not drawn."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, float) and float(f"{value:.8g}") != value:
        return float(f"{value:.6g}" if 0.99 < value < 1 else f"{value:.3g}")
    return value


def _notes(group: Sequence[Row]) -> list[str]:
    notes = []
    for key in ("bank", "scorer"):
        for value in dict.fromkeys(row[key] for row in group if row[key]):
            notes.append(f"{key.title()} of {', '.join(row['row'] for row in group if row[key] == value)}: {value}.")
    if group[0]["shots"] != "all":
        notes.append("Only training is few-shot: settings were chosen on the whole validation split.")
    for row in group:
        if row["front"]:
            front = ", ".join(f"{point['val_accuracy']:.1%} with {point['concepts']}" for point in row["front"])
            notes.append(f"Front of {row['row']}, validation accuracy with concepts: {front}.")
        if row["note"]:
            notes.append(f"Note on {row['row']}: {row['note']}.")
    return notes
