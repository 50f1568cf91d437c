"""The options that several commands share."""

import json
from typing import Annotated, Any, Literal

import typer

HomeOption = Annotated[
    str | None,
    typer.Option("--home", metavar="PLACE", help="A folder or s3:// address. Default: CBMLAB_HOME, else ~/.cbmlab."),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a value of the study. Repeatable.")
]
Form = Annotated[Literal["text", "json"], typer.Option("--format")]


def as_json(values: Any) -> str:
    return json.dumps(values, indent=2, ensure_ascii=False)


def located(home: str | None) -> Any:
    """The `Home` that `--home` names, or the default one."""
    from workloads.storage import Home

    return Home.locate(home)
