"""Requests to S3 through boto3, which takes the endpoint, region and credentials from its usual variables and files.

Failures become OSError, InputError or Unavailable. None of them quotes the server's own words, which can hold a key.

Filesystem libraries do not fit here. s3fs needs an older botocore. `pyarrow.fs` gives no ETags, which stored names
depend on. obstore does not retry a listing that breaks off, and lists a folder's marker as a file.
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cbm.errors import InputError, Unavailable

SCHEME = "s3://"
_TRIES, _BODY_TRIES, _CONNECTIONS = 10, 5, 64
_METADATA = {"metadata_service_timeout": 5, "metadata_service_num_attempts": 3}
"""How an instance asks for its role's credentials. boto3's own default is one try of one second."""
_CREDENTIAL_TRIES = 3


@dataclass(frozen=True)
class S3Object:
    bucket: str
    key: str
    """The object's key or the folder's prefix, with no slash at either end."""

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}".removesuffix("/")

    def request(self, operation: str, **arguments: Any) -> Any:
        """Run one of boto3's operations on this object."""
        with client_for(self) as client:
            return getattr(client, operation)(Bucket=self.bucket, Key=self.key, **arguments)

    def read_bytes(self, **options: str) -> bytes:
        """Download the object, or a `Range` of it. A body that breaks off is asked for again, unlike in boto3."""
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError  # botocore wraps only some of these, and not a failure of TLS.

        for attempt in range(_BODY_TRIES):
            try:
                body = self.request("get_object", **options)["Body"]
            except EOFError:
                return b""
            with suppress(BotoCoreError, HTTPError), body:
                return body.read()
            time.sleep(0.1 * 2**attempt)
        raise Unavailable(f"the download of {self} broke off {_BODY_TRIES} times. Run the same command again.")


def keep_boto_local() -> None:
    """Stop boto3 from asking EC2's metadata address for missing keys, unless this is an EC2 instance."""
    with suppress(OSError):
        if "Amazon EC2" in Path("/sys/class/dmi/id/sys_vendor").read_text():
            return
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


@lru_cache(maxsize=1)
def _client(process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """A boto3 client. The arguments only key the cache, so that a fork or a change of AWS variables makes a new one."""
    from botocore.config import Config

    keep_boto_local()
    attempts = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": _TRIES}
    config = Config(
        retries={"mode": "standard", **attempts},
        connect_timeout=10,
        max_pool_connections=_CONNECTIONS,
        # Many endpoints refuse AWS's newer checksums, and cbmlab's files carry their own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return _session().client("s3", config=config)


def _session() -> Any:
    """A boto3 session that has its credentials. Raises without them, so that no client is cached that lacks them."""
    import boto3
    import botocore.session
    from botocore.exceptions import NoCredentialsError

    core = botocore.session.get_session()
    for name, value in _METADATA.items():
        if f"AWS_{name.upper()}" not in os.environ and name not in core.get_scoped_config():
            core.set_config_variable(name, value)
    session = boto3.Session(botocore_session=core)
    # botocore's own attempts have no pause between them, and leave out a request for a token that times out.
    for attempt in range(_CREDENTIAL_TRIES):
        time.sleep(0.25 * attempt)
        if session.get_credentials():
            return session
    raise NoCredentialsError


@contextmanager
def client_for(path: S3Object) -> Iterator[Any]:
    """Yield boto3's client, and turn its failures into errors that name `path`."""
    from botocore import exceptions

    again = "Finished work is kept: run the same command again once it does."
    try:
        yield _client(os.getpid(), tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))
    except exceptions.ClientError as error:
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code == "NoSuchBucket":
            raise InputError(f"there is no bucket {path.bucket!r}. Create it, or check AWS_ENDPOINT_URL.") from None
        if status == 404:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(path)) from None
        if status in (409, 412):
            raise FileExistsError(errno.EEXIST, "Another writer came first", str(path)) from None
        if status == 416:
            raise EOFError from None
        if status in (301, 400, 401, 403) and code != "RequestTimeout":
            raise InputError(
                f"S3 refuses {path} ({code}). Check the credentials, their rights and the region."
            ) from None
        raise Unavailable(f"S3 does not serve {path} ({code}). {again}") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unavailable(f"S3 does not answer for {path} ({type(error).__name__}). {again}") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(
            f"boto3 is not set up for {path} ({type(error).__name__}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY "
            "or AWS_PROFILE, and for an endpoint other than AWS's, AWS_ENDPOINT_URL."
        ) from None
