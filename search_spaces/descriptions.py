"""The methods' settings and the study file's keys as data: for `cbmlab methods`, and as a JSON Schema."""

import ast
import inspect
import itertools
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from cbm.config import Config
from cbm.errors import InputError, suggestion
from cbm.evaluation.metric_table import objectives, options
from cbm.methods import METHODS
from search_spaces.plugins import installed, is_plugin, load_plugin, method_named
from search_spaces.study_file.rows import default_space
from search_spaces.study_file.study import Study

_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
_USUAL_MEANINGS = {
    "features": "The image's vector before the encoder's projection (pooled), or after it (embedding).",
    "sparsity": "λ: the weight of the penalty on the final layer's weights.",
    "l1_ratio": "α: the share of that penalty that is L1. The rest is L2.",
    "max_passes": "The most passes over the training images that the final layer's solver makes.",
    "patience": "Stop after this many checks of validation without a new best. None never stops early.",
    "patch_grid": "Average the patches down to a grid of this side before they are stored. None keeps them all.",
    "whitening": "The ridge with which the head's scores are whitened in training. None does not whiten them.",
}
"""The meanings of the settings that several built-in methods have, for those that give none of their own."""


def method_names() -> list[str]:
    return [*METHODS, *installed("method")]


def described(name: str) -> dict[str, Any]:
    """A method's role and summary, and each setting's default, default space, allowed values and meaning."""
    if name not in METHODS and not is_plugin(name, "method"):
        raise InputError(f"there is no method {name!r}. {suggestion(name, method_names())}")
    method = METHODS.get(name) or method_named(load_plugin(name, "method", Path.cwd()).id)
    space = default_space(method)
    meanings, kinds = _meanings(method.config), method.config.model_json_schema()["properties"]
    meanings = _USUAL_MEANINGS | meanings if name in METHODS else meanings
    settings = {
        setting: {
            "default": default,
            "space": None if space[setting] == {"value": default} else space[setting],
            "allowed": _allowed(kinds[setting]),
            "meaning": meanings.get(setting) or kinds[setting].get("description"),
        }
        for setting, default in method.config().model_dump(mode="json").items()
    }
    summary = " ".join((sys.modules[method.fit.__module__].__doc__ or "").partition("\n\n")[0].split())
    role = "bottleneck" if method.model.bottleneck else "black box"
    return {"name": name, "role": role, "summary": summary, "revision": method.revision, "settings": settings}


def _meanings(config: type[Config]) -> dict[str, str]:
    """The docstring under each setting. Pydantic can read them too, but then does so whenever cbmlab starts."""
    found = {}
    for kind in (kind for kind in reversed(config.__mro__) if issubclass(kind, Config)):
        with suppress(OSError, TypeError):
            (node,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
            for field, text in itertools.pairwise(getattr(node, "body", ())):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return found


def _allowed(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_allowed, schema["anyOf"]))
    if "enum" in schema or "$ref" in schema:
        return ", ".join(map(str, schema.get("enum", ["{quantile: 0 to 1}"])))
    return " ".join(
        [schema.get("type", "any"), *(f"{word} {schema[key]}" for key, word in _BOUNDS.items() if key in schema)]
    )


def study_schema() -> dict[str, Any]:
    """The study file's JSON Schema. It knows each key and each built-in method's settings; `plan` checks the rest."""

    def one_or_list(item: dict[str, Any]) -> dict[str, Any]:
        return {"anyOf": [item, {"type": "array", "items": item}]}

    def row(name: str) -> dict[str, Any]:
        own = described(name)
        settings = {
            key: {"description": " ".join(filter(None, [f"({one['allowed']})", one["meaning"]]))}
            for key, one in own["settings"].items()
        }
        keys = {"method": {"const": name}, "control": {}, **settings}
        return {
            "description": own["summary"],
            "type": ["object", "null", "boolean"],
            "properties": keys,
            "additionalProperties": False,
        }

    schema, text = Study.model_json_schema(), {"type": "string"}
    rows = {"type": ["object", "null"], "properties": {name: row(name) for name in METHODS}}
    rows["additionalProperties"] = {"type": ["object", "null", "boolean"]}
    count = {"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]}
    each = {"type": "object", "properties": {"each": {"type": "array", "items": text}}, "additionalProperties": False}
    # These keys are written in other forms than they are held in.
    schema["properties"] |= {
        "encoder": {"anyOf": [text, each]},
        "methods": rows | {"type": "object", "minProperties": 1},
        "objective": one_or_list(text | {"examples": objectives()}),
        "metrics": one_or_list(text | {"examples": list(options())}),
        "shots": one_or_list(count),
        "class_counts": one_or_list(count),
    }
    schema["$defs"]["Dataset"]["properties"]["methods"] = rows
    for name in ("Dataset", "Resources"):
        schema["$defs"][name]["type"] = ["object", "null"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
