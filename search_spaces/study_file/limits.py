"""The most that a study may ask for and that its files may hold. Each is well above real use."""

from cbm.errors import InputError

YAML_BYTES, TEXT_BYTES, MEMBER_BYTES = 2**21, 2**27, 2**29
"""The most bytes of a YAML file; of any other bank, list or table; and of one file in a tar or zip."""
DEPTH, VALUES = 32, 200_000
"""The most levels of nesting, and the most values, in a YAML file with its aliases written out."""
CLASSES, CONCEPTS, CONCEPT_CHARACTERS = 50_000, 1_000_000, 2_000
CELLS, SEEDS, SHARDS = 10_000, 100, 100_000


def within(count: int, limit: int, what: str, origin: object) -> None:
    if count > limit:
        raise InputError(f"{origin} has more than {limit:,} {what}, which is cbmlab's limit.")
