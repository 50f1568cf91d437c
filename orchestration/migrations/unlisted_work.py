"""Earlier releases did not list what `cbmlab pack` and `cbmlab encode` had made, so `cbmlab gc` would remove it.

Each command that changes a home calls `keep_unlisted_work` first.
"""

from contextlib import suppress

from cbm.errors import InputError
from orchestration.search.cells import StoredStudy
from orchestration.usage import keep_files, removable, used_by
from workloads.storage import Home

BEFORE_UPGRADE = "before-upgrade"
WHY_KEPT = (
    "An earlier cbmlab left shards or features that no study has run on. `cbmlab encode` may have made them, "
    f"so they stay until `cbmlab delete {BEFORE_UPGRADE}`."
)
_DONE = "migrations/prepared"


def keep_unlisted_work(home: Home) -> None:
    """Once for each home, give the shards and features that no study uses to the study `BEFORE_UPGRADE`."""
    if home.exists(_DONE):
        return
    unused = {name for name in removable(home) if name.startswith(("shards/", "features/", "sources/"))}
    for folder in home.hashed("studies"):
        with suppress(InputError):  # Nothing says what a damaged study uses, so that is kept too.
            unused -= used_by(home, home.read(f"{folder}/study.json", StoredStudy))
    if any(not name.startswith("sources/") for name in unused):
        keep_files(home, BEFORE_UPGRADE, unused)
    home.write_bytes(_DONE, b"")
