"""The home and its files, on a disk or on S3: atomic writes, checksums, versions and locks."""

from workloads.storage.checksums import VERSIONS
from workloads.storage.folders import open_folder, store_folder
from workloads.storage.hashing import derive_seed, digest, file_digest, named
from workloads.storage.home import Home, Value
from workloads.storage.places import Place, place, scan, source, storage

__all__ = ["VERSIONS", "Home", "Place", "Value", "derive_seed", "digest", "file_digest", "named", "open_folder"]
__all__ += ["place", "scan", "source", "storage", "store_folder"]
