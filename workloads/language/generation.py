"""Writing a bank with a language model: the questions for each class, and the concepts that come of them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from cbm.errors import InputError, listed
from search_spaces.study_file.sections import Endpoint, Generation
from workloads.language.answers import concepts_in
from workloads.language.client import LanguageModel, Question, filled
from workloads.language.knowledge import passages
from workloads.parsing.class_names import squashed
from workloads.storage import VERSIONS, Value

EXEMPLARS, TURNS = 8, 2
_FORM = (
    "List {count} short phrases, one a line, each naming something that can be seen: a part, shape, colour, pattern "
    "or setting. Use at most {characters} characters each, do not use its name, and write nothing else."
)
_PROMPTS = {
    "images": "These pictures all show this: {class}. What do they have in common that would identify it? " + _FORM,
    "knowledge": "{knowledge}\n\nGoing only by the text above, what does this look like: {class}? " + _FORM,
    "names": "What does this look like in a photograph: {class}? " + _FORM,
}


class GeneratedBank(Value):
    FORMAT = "generated bank"
    made: dict[str, Any]
    concepts: dict[str, list[str]]

    def as_file(self) -> str:
        """The bank as JSON text for the user. It has no checksum, since it is there to be edited."""
        return (
            json.dumps({"format": VERSIONS["generated bank"], **self.model_dump()}, indent=2, ensure_ascii=False) + "\n"
        )


def recipe(how: Generation, endpoint: Endpoint | None) -> dict[str, Any]:
    """The settings that a generated bank depends on, apart from the data."""
    own: dict[str, Any] = {"from": how.generate, "per_class": how.per_class}
    if how.generate == "words" or endpoint is None:
        return own
    own |= {"prompt": _prompt(how), "max_characters": _most_characters(how)}
    own |= endpoint.for_answers()
    fields = {"images": {"exemplars"}, "knowledge": {"passage_characters"}}.get(how.generate, set())
    return own | how.model_dump(include=fields)


def provenance(how: Generation, endpoint: Endpoint | None) -> dict[str, Any]:
    kind = "chosen by image-text similarity" if how.generate == "words" else "model-written"
    return {"by": f"cbmlab {version('cbmlab')}", "concepts_are": kind, **recipe(how, endpoint)}


def question(how: Generation, said: str, knowledge: str = "", **more: Any) -> Question:
    values = {"class": said, "count": how.per_class, "characters": _most_characters(how), "knowledge": knowledge}
    return Question(filled(_prompt(how), values), **more)


def text_questions(
    how: Generation, spoken: Mapping[str, str], knowledge: Mapping[str, str]
) -> dict[str, list[Question]]:
    if how.generate == "names":
        return {name: [question(how, said)] for name, said in spoken.items()}
    parts = {name: passages(knowledge[name], how.passage_characters) for name in spoken}
    return {name: [question(how, said, part) for part in parts[name]] for name, said in spoken.items()}


def answered(
    model: LanguageModel,
    how: Generation,
    spoken: Mapping[str, str],
    questions: Mapping[str, Sequence[Question]],
    advance: Callable[[int], None],
) -> dict[str, list[str]]:
    """Ask the questions and return each class's concepts. A question whose answer has none is asked again."""
    found: dict[tuple[str, Question], list[str]] = {(name, q): [] for name, own in questions.items() for q in own}
    last = {}
    for attempt in range(how.attempts):
        again = {(name, q): replace(q, turn=q.turn + TURNS * attempt) for (name, q), own in found.items() if not own}
        answers = model.ask(list(again.values()), advance)
        for (name, first), asked in again.items():
            last[name] = answers[asked]
            texts = concepts_in(last[name], _most_characters(how))
            found[name, first] = [text for text in texts if squashed(text) != squashed(spoken[name])]
    # One spelling serves for all classes, so that they share the concept.
    spellings: dict[str, str] = {}
    concepts = {
        name: list(dict.fromkeys(spellings.setdefault(t.casefold(), t) for q in own for t in found[name, q]))
        for name, own in questions.items()
    }
    if bare := [name for name, own in concepts.items() if not own]:
        answer = last[bare[0]]
        raise InputError(
            f"{model.endpoint.model} gave no concept for {listed(bare)} in {how.attempts} attempts. Its last answer "
            f"for {bare[0]!r} was {answer.ending}: {answer.text[:200]!r}. The other classes' answers are kept, so "
            "raise `attempts` to try again. Changing the prompt, `max_characters` or `max_tokens` asks for every class."
        )
    return concepts


def _prompt(how: Generation) -> str:
    return how.prompt or _PROMPTS[how.generate]


def _most_characters(how: Generation) -> int:
    return how.max_characters or (35 if how.generate == "images" else 80)
