"""What class names mean: how they are said, and which names of two lists are the same class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

_WORDNET_ID = re.compile(r"n\d{8}")
_REPEAT = re.compile(r" #\d+$")
_LETTER = r"[^\W\d_]"
_ID_BESIDE_WORDS = re.compile(r"^n\d{8}[\s_\-.:,]+(?=\w)|(?<=\w)[\s_\-(]+n\d{8}\)?$")
_PLUS_FOR_A_SPACE = re.compile(r"(?<=[a-z]{2})\+(?=[A-Za-z][a-z])")
"""As in `grizzly+bear`, and not in `CD4+T` or `ER+PR-`."""
_PATH_FROM_INITIAL = re.compile(r"/([a-z])/(\1\S+)")
"""As SUN397 and Places365 write a class: `/h/hangar/indoor`."""
_CLIP_TWINS = {
    "missile": "missile #1",
    "projectile": "missile #2",
    "sunglass": "sunglasses #1",
    "sunglasses": "sunglasses #2",
}
"""WordNet's words for the ImageNet classes that share a name in CLIP's list, and those names, `numbered`."""
_BRACKETED = {
    "n01608432": "kite(bird)",
    "n02012849": "crane(bird)",
    "n02963159": "cardigan(cloth)",
    "n03126707": "crane(machine)",
    "n03710637": "maillot(tights for dancers)",
    "n03710721": "maillot(tank suit)",
    "n03825788": "nipple(feeding bottle)",
}
"""The names that LaBo's and PS-CBM's lists have for the ImageNet classes whose own word has two meanings."""


def numbered(names: Sequence[str]) -> list[str]:
    """Make repeated names distinct by numbering them, as `missile #1` and `missile #2`."""
    counts, seen = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def spoken(names: Sequence[str]) -> tuple[str, ...]:
    """Class names for prompts: `001.Black_footed_Albatross` is `Black footed Albatross`, `n01440764` is `tench`."""
    return tuple(map(_say, _without_identifiers(names)))


def spoken_at_release(names: Sequence[str]) -> tuple[str, ...]:
    """The names as the first release said them. Where `spoken` differs, its results were made with other prompts."""
    return tuple(map(_say, _without_numbers(names)))


def _say(name: str) -> str:
    if words := _wordnet(name):
        return words[0]
    if re.fullmatch(r"([A-Z][a-z]+){2,}", name):
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(_REPEAT.sub("", name).replace("_", " ").split()) or name


def match_names(classes: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The one of `names` that each class is, if any. Ever looser comparisons pair up what is left, one to one."""
    plain_class, plain_name, short_class, short_name = (
        dict(zip(given, shortened(given), strict=True))
        for shortened in (_without_identifiers, _without_numbers)
        for given in (classes, names)
    )
    matched: dict[str, str] = {}

    def pairs(of_class: Callable[[str], Iterable[str]], of_name: Callable[[str], Iterable[str]]) -> dict[str, str]:
        taken, owners = set(matched.values()), defaultdict(set)
        for name in names:
            for key in () if name in taken else of_name(name):
                owners[key].add(name)
        found = {c: {name for key in of_class(c) for name in owners[key]} for c in classes if c not in matched}
        found = {
            c: {name for name in some if len({*_WORDNET_ID.findall(f"{c} {name}")}) < 2} for c, some in found.items()
        }
        claims = Counter(name for some in found.values() for name in some)
        return {c: name for c, some in found.items() for name in some if len(some) == claims[name] == 1}

    def alone(reading: Callable[[str], str]) -> Callable[[str], Iterable[str]]:
        return lambda name: [reading(name)]

    def said(name: str) -> list[str]:
        return [squashed(plain_name[name])]

    def words(part: slice) -> Callable[[str], Iterable[str]]:
        return lambda name: map(squashed, _wordnet(name)[part])

    for reading in (str, folded, squashed):
        matched |= pairs(alone(reading), alone(reading))
    matched |= pairs(_WORDNET_ID.findall, _WORDNET_ID.findall)
    matched |= pairs(lambda name: [squashed(plain_class[name])], said)
    # A number that counts may be left out on one side, but `2_fingers` is not `0_fingers`.
    matched |= pairs(lambda name: [squashed(short_class[name])], alone(squashed))
    matched |= pairs(alone(squashed), lambda name: [squashed(short_name[name])])
    if any(map(_WORDNET_ID.fullmatch, classes)):
        # A list that has `projectile` does not call it `missile`, whatever vocabulary its other names are in.
        matched |= pairs(lambda name: {*_wordnet(name)[1:2]} & {"projectile", "sunglass"}, said)
        # One word may be another class's in the other vocabulary, so the list's own vocabulary goes first.
        vocabularies = [pairs(words(slice(first, first + 1)), said) for first in range(3)]
        matched |= sorted(vocabularies, key=len)[-1]
        matched |= pairs(words(slice(1, 2)), said)
        matched |= pairs(words(slice(None)), said)
        matched |= pairs(lambda name: [squashed(_BRACKETED[name])] if name in _BRACKETED else [], said)
    return {name: matched[name] for name in classes if name in matched}


def shared_name(name: str) -> str | None:
    """The name that a class may share with another: `missile` for `missile #2`, or CLIP's for an ImageNet id."""
    return _REPEAT.sub("", name) if _REPEAT.search(name) else next(iter(_wordnet(name)), None)


def clip_twin(name: str) -> tuple[str, ...]:
    """For an ImageNet class that shares its name in CLIP's list, that name with its number and without."""
    twin = _CLIP_TWINS.get(folded((_wordnet(name)[1:2] or [_ID_BESIDE_WORDS.sub("", name)])[0]))
    return (twin, _REPEAT.sub("", twin)) if twin else ()


def squashed(name: str) -> str:
    """A name without case or word separators. A separator between digits stays, so `1-11` is not `11-1`."""
    parted = re.sub(r"(?<=\d)[\s_\-./]+(?=\d)", "\0", folded(_spaced(name)))
    return re.sub(r"[\s_,.'’()]|(?<=\w)[\s\-/]+(?=\w)", "", parted)


def folded(name: str) -> str:
    """A name in lower case and one Unicode form, with single spaces between its words."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _spaced(name: str) -> str:
    """A name with spaces for the plus signs or the folders that part its words."""
    path = _PATH_FROM_INITIAL.fullmatch(name)
    return path[2].replace("/", " ") if path else _PLUS_FOR_A_SPACE.sub(" ", name)


def _without_identifiers(names: Sequence[str]) -> list[str]:
    """Names without a WordNet id beside their words, and without a leading number unless it counts something."""
    names = [_spaced(_ID_BESIDE_WORDS.sub("", name)) for name in names]
    short = _without_numbers(names)
    # A few classes out of a numbered list do not count up, but their numbers are still padded to one width.
    found = [match for name in names if (match := re.fullmatch(rf"(\d{{3,}})[\s_\-]+({_LETTER}.*)", name))]
    if len(found) == len(names) and len({len(m[1]) for m in found}) == 1 and any(m[1][0] == "0" for m in found):
        short = [match[2] for match in found]
    # Where only the numbers tell names apart, as in `1_finger` and `2_fingers`, they count something. A long
    # numbered list may just have a name twice.
    singular = {
        plural: word for word in map(squashed, short) for plural in (f"{word}s", f"{word}es", f"{word[:-1]}ies")
    }
    stems = [singular.get(word, word) for word in map(squashed, short)]
    counts = Counter(stems)
    return [
        name if counts[stem] > 1 and (len(counts) == 1 or not re.match(r"\d{3}", name)) else own
        for name, own, stem in zip(names, short, stems, strict=True)
    ]


def _without_numbers(names: Sequence[str]) -> list[str]:
    """Names without their leading numbers: always for `001.Name`, but for `01_name` only if all are so numbered."""
    # In `10_downing` alone, the number may be part of the name.
    found = [re.fullmatch(rf"(\d+)[\s_\-]+({_LETTER}.*)", name) for name in names]
    numbers = sorted(int(match[1]) for match in found if match and len(match[1]) < 9)
    if len(numbers) == len(names) > 1 and numbers in (list(range(len(names))), list(range(1, len(names) + 1))):
        return [match[2] for match in found if match]
    return [re.sub(rf"^\d+\.[\s_]*(?={_LETTER})", "", name) for name in names]


def _wordnet(name: str) -> list[str]:
    """An ImageNet id's names: CLIP's, then WordNet's first word, whole entry and other words."""
    return _imagenet().get(name, []) if _WORDNET_ID.fullmatch(name) else []


@cache
def _imagenet() -> dict[str, list[str]]:
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    found = {}
    for info, names in ((ImageNetInfo("imagenet-22k"), None), (ImageNetInfo(), IMAGENET_CLASSNAMES)):
        for index, wnid in enumerate(info.label_names()):
            entry = info.label_name_to_description(wnid)
            first, *others = entry.split(", ")
            found[wnid] = [names[index] if names else first, first, entry, *others]
    return found
