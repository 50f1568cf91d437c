"""The home and its files, on a disk or on S3: atomic writes, checksums, versions and locks."""
