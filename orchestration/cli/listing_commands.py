"""The commands that list what cbmlab has: studies, datasets, methods, metrics and the study file's schema."""

from typing import Annotated

import typer

from orchestration.cli.options import Form, as_json


def studies(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print this one's file.")] = None,
    published: Annotated[bool, typer.Option("--published", help="Print the papers' own figures, as CSV.")] = False,
) -> None:
    """List the ready studies: each table and figure of the two papers, and more."""
    from cbm.errors import InputError, suggestion
    from search_spaces.ready import published_figures, ready_studies

    ready = ready_studies()
    if name is not None and name not in ready:
        raise InputError(f"there is no ready study {name!r}. {suggestion(name, ready)}")
    if published:
        figures = [figure for figure in published_figures() if name in (None, figure["study"])]
        if not figures:
            raise InputError(f"no figures are published for {name!r}. Name a study of one of the papers' tables.")
        print("\n".join(",".join(line) for line in (figures[0], *(figure.values() for figure in figures))))
    elif name is not None:
        print(ready[name], end="")
    else:
        for known, text in ready.items():
            print(f"{known:{max(map(len, ready))}}  {text.splitlines()[0].removeprefix('# ')}")


def datasets() -> None:
    """List the datasets that a study can name."""
    from workloads.catalog import entries

    for name, entry in entries().items():
        sizes = ", ".join(f"{count:,} {split}" for split, count in entry.sizes.items())
        how = "downloads" if entry.downloads else "by hand"
        print(f"{name:10}  {how:9}  {entry.classes:,} classes; {sizes} ({entry.credit})")


def metrics() -> None:
    """List the leaderboard's metrics, as a Markdown table."""
    from cbm.evaluation.metric_table import METRICS

    print("| Field | Column | Is | Better | Reads |\n|---|---|---|---|---|")
    for name, one in METRICS.items():
        only = ", for bottlenecks" * one.bottlenecks_only
        print(f"| `{name}` | {one.heading} | {one.definition} | {one.better} | {one.reads}{only} |")


def methods(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Show this one's settings. A plug-in works too.")
    ] = None,
    form: Form = "text",
) -> None:
    """List the methods, or one's settings with their defaults and default space."""
    import yaml

    from search_spaces.descriptions import described, method_names

    found = [described(one) for one in ([name] if name else method_names())]
    if form == "json":
        print(as_json(found[0] if name else found))
        return
    for one in found:
        print(f"{one['name']:{0 if name else 15}}  {one['role']:10}  {one['summary']}")
    for setting, facts in found[0]["settings"].items() if name else ():
        default, space = (
            yaml.safe_dump([facts[key]], default_flow_style=True, width=1000)[1:-2] for key in ("default", "space")
        )
        print(f"\n{setting}: {default}" + f"    searched over {space}" * (facts["space"] is not None))
        print(*(f"    {line}\n" for line in (facts["allowed"], facts["meaning"]) if line), sep="", end="")


def schema() -> None:
    """Print the study file's JSON Schema, for an editor."""
    from search_spaces.descriptions import study_schema

    print(as_json(study_schema()))
