"""A strict YAML parser: `1e-4` is a number, `no` and `007` are text, and a repeated key is an error."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

from cbm.errors import InputError
from search_spaces.study_file import limits

_WHOLE = r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)"
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": _WHOLE,
    "float": rf"({_WHOLE}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} comes twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


class _Loader(_TextLoader):
    pass


for _kind, _pattern in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^({_pattern})$"), None)


def _check_size(text: str, origin: str) -> None:
    """Refuse YAML that is too large or deep, without building it: a few aliases can stand for billions of values."""
    limits.within(len(text), limits.YAML_BYTES, "bytes of YAML", origin)
    total, opened, anchored = 0, list[list[Any]](), dict[str | None, tuple[int, int]]()
    for event in yaml.parse(text, yaml.SafeLoader):
        size, depth = 0, 0
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _, _ in opened)
            size, depth = (1, limits.DEPTH + 1) if recursive else anchored.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size, depth = anchored[event.anchor] = 1, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, total, 0])
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inner = opened.pop()
            _, depth = anchored[anchor] = total - before, inner + 1
        total += size
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        limits.within(total, limits.VALUES, "values, with its aliases written out", origin)
        limits.within(len(opened) + depth, limits.DEPTH, "levels of nesting", origin)


def parse_yaml(text: str, origin: str, all_text: bool = False) -> Any:
    try:
        _check_size(text, origin)
        return yaml.load(text, _TextLoader if all_text else _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from error
