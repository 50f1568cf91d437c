"""The commands on studies. Each imports what it needs when it runs, so that `--help` does not wait for torch."""

import io
import shlex
import shutil
import sys
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from orchestration.cli import concept_commands, model_commands
from orchestration.cli.errors import command
from orchestration.cli.options import HomeOption, SetOption, located

if TYPE_CHECKING:
    from search_spaces.study import Study
    from workloads.storage import Home

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or the name of a ready study.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cbmlab {version('cbmlab')}")
        raise typer.Exit


@app.callback()
def cbmlab(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Search, confirm and compare concept bottleneck models on Ray."""


@command(app)
def demo(home: HomeOption = None, overrides: SetOption = None) -> None:
    """Run a small study on built-in data, with the lite encoder."""
    from orchestration.planning.study_files import load_ready_study

    _run(load_ready_study("demo", overrides or []), located(home))


@command(app)
def run(study: StudyArgument, home: HomeOption = None, overrides: SetOption = None) -> None:
    """Pack, encode, search and confirm, skipping whatever is done."""
    _run(_load(study, overrides), located(home))


@command(app)
def plan(study: StudyArgument, home: HomeOption = None, overrides: SetOption = None) -> None:
    """Check a study and count the work left. Starts nothing."""
    from orchestration.stages.flow import plan_study

    print("\n".join(plan_study(_load(study, overrides), located(home))))


@command(app)
def pack(study: StudyArgument, home: HomeOption = None, overrides: SetOption = None) -> None:
    """Pack a study's images into WebDataset shards."""
    from orchestration.stages.flow import pack_study

    done = pack_study(_load(study, overrides), located(home))
    for name in done.listings:
        images, shards = len(done.manifests[name].labels), len(done.manifests[name].shards)
        print(f"{name}: {images:,} images in {shards:,} shards, in {done.home.path('shards')}")


@command(app)
def encode(study: StudyArgument, home: HomeOption = None, overrides: SetOption = None) -> None:
    """Pack, then store the features that a study's methods need."""
    from orchestration.stages.flow import encode_study

    done = encode_study(_load(study, overrides), located(home))
    for name in done.used_encoders:
        print(f"{name}: features in {done.home.path(f'features/{done.encoders[name].info.id}')}")


@command(app)
def leaderboard(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="A study's name, or several to join.")],
    home: HomeOption = None,
    form: Annotated[Literal["table", "json", "csv", "markdown", "latex"], typer.Option("--format")] = "table",
) -> None:
    """Print a study's leaderboard, also while it runs."""
    from orchestration.results.formats import FORMATS, print_table
    from orchestration.results.leaderboard import stored_leaderboard

    rows = stored_leaderboard(located(home), *names)
    print_table(rows) if form == "table" else print(FORMATS[form](rows))


@command(app)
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
            raise InputError(f"no paper prints figures for {name!r}. Only the tables have them.")
        print("\n".join(",".join(line) for line in (figures[0], *(figure.values() for figure in figures))))
    elif name is not None:
        print(ready[name], end="")
    else:
        for known, text in ready.items():
            print(f"{known:{max(map(len, ready))}}  {text.splitlines()[0].removeprefix('# ')}")


@app.command()
def datasets() -> None:
    """List the datasets that a study can name."""
    from workloads.catalog import entries

    for name, entry in entries().items():
        sizes = ", ".join(f"{count:,} {split}" for split, count in entry.sizes.items())
        how = "downloads" if entry.downloads else "by hand"
        print(f"{name:10}  {how:9}  {entry.classes:,} classes; {sizes} ({entry.credit})")


@command(app)
def metrics() -> None:
    """List the leaderboard's metrics, as a Markdown table."""
    from cbm.metric_table import METRICS

    print("| Field | Column | Is | Better | Reads |\n|---|---|---|---|---|")
    for name, one in METRICS.items():
        only = ", for bottlenecks" * one.bottlenecks_only
        print(f"| `{name}` | {one.heading} | {one.definition} | {one.better} | {one.reads}{only} |")


@command(app)
def ui(
    home: HomeOption = None, port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000
) -> None:
    """Bring MLflow up to date from the home, and serve its UI."""
    from orchestration.tracking.ui import open_ui

    open_ui(located(home), port)


command(app)(model_commands.predict)
command(app)(model_commands.explain)
app.add_typer(concept_commands.app, name="concepts")


def _load(study: str, overrides: list[str] | None) -> "Study":
    from orchestration.planning.study_files import load_study

    return load_study(study, overrides or [])


def _run(study: "Study", home: "Home") -> None:
    from orchestration.report import report_file
    from orchestration.results.formats import print_table
    from orchestration.search.cells import study_folder
    from orchestration.stages.flow import run_study

    rows = run_study(study, home)
    print_table(rows)
    print(f"\nFigures and explanations: {report_file(home, study_folder(study.name))}")
    print(f"Open it in MLflow: {shlex.join([*_program(), 'ui', '--home', str(home.root)])}")
    if all(row.status == "failed" for row in rows):
        print("error: no row of the study has a result. The notes above say why.", file=sys.stderr)
        raise typer.Exit(1)


def _program() -> list[str]:
    """This command as the user can type it, also where its environment is not activated."""
    if sys.argv[0].endswith("__main__.py"):
        return [sys.executable, "-m", "orchestration"]
    return ["cbmlab" if shutil.which("cbmlab") == sys.argv[0] else sys.argv[0]]


def main() -> None:
    # Results hold users' text, which a bare locale or a Windows code page could not write.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    app(prog_name="cbmlab")
