"""What cbmlab asks of a file or folder, beyond reading it as a `pathlib.Path`. A disk and S3 each implement it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

Span = tuple[int, memoryview]
"""A position in a file, and the buffer to fill from there."""


class State(NamedTuple):
    size: int
    stamp: str
    """A text that changes whenever the file's content does."""


class Storage(Protocol):
    remote: ClassVar[bool]
    """Whether each request waits on a network, so that many should be made at once."""

    def absolute(self, base: Path) -> Any:
        """This place as an absolute one. A relative path starts at `base`."""

    def as_home(self) -> Any:
        """This place as the root of a home. Raises InputError if it cannot be one."""

    def listed(self) -> Any:
        """This place, set up for walking while it does not change. Its listing may be fetched once and cached."""

    def working_folder(self) -> Path:
        """Where this machine keeps the parts of this home that must be on a disk."""

    def entries(self) -> dict[str, bool]:
        """The names in this folder, and whether each is a folder."""

    def state(self, file: str | None = None) -> State:
        """The size and stamp of this file, or of the named one in this folder."""

    def states(self) -> dict[str, State]:
        """The size and stamp of each file in this folder."""
        return {name: self.state(name) for name, is_folder in self.entries().items() if not is_folder}

    def read_range(self, start: int, length: int) -> bytes:
        """Some bytes of this file, or fewer if it ends first."""

    def read_into(self, spans: Sequence[Span]) -> bool:
        """Fill each buffer from its position. Returns False if the file ends too soon."""

    def writing(self) -> AbstractContextManager[Path]:
        """Yield a temporary path, which becomes this file, whole, when the block ends."""

    def writing_folder(self) -> AbstractContextManager[Path]:
        """Yield an empty folder, which is stored here, whole, when the block ends."""

    def has_folder(self) -> bool:
        """Whether `writing_folder` has stored a folder here."""

    def folder_on_disk(self, copy: Path, is_whole: Callable[[Path], bool]) -> Path:
        """This stored folder on a local disk, copied next to `copy` if need be. Raises Damaged unless `is_whole`."""

    def remove(self) -> None:
        """Delete this file or folder, if there is one."""

    def lock(self, busy: str | None = None) -> AbstractContextManager[Callable[[], None]]:
        """Hold this lock, and yield a function that raises if it has been lost.

        If the lock is taken, this waits for it, or raises Busy if `busy` gives a message for that.
        """
