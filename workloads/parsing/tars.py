"""Walking other people's tar files, which may be cut short or hostile."""

import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, Self

from search_spaces.study_file import limits

DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_MOST_HEADER_BYTES = 2**20


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """Read the next header, and raise if it is missing or broken. tarfile itself would take that for the end."""
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError("it is cut short, or no tar") from error

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if not self.isreg() and self.size > _MOST_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        return super()._proc_member(tar)  # type: ignore[misc]


def members(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yield a tar's regular files in order, with their contents. A damaged tar raises one of `DAMAGE`."""
    with tarfile.open(fileobj=file, mode="r:*", tarinfo=_Header) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if member.isreg() and not member.issparse() and (content := tar.extractfile(member)):
                yield member, content


def check_size(archive: object, name: str, size: int) -> None:
    limits.within(size, limits.MEMBER_BYTES, f"bytes in {name[-80:]!r}", archive)
