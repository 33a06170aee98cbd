"""Google Cloud Storage and S3, through each service's own client and its default credentials."""

import os
from functools import cache
from typing import IO, NamedTuple, Protocol

from ps_trainer.errors import BadInput, missing_extra

_TIMEOUT_SECONDS = 60


class Stat(NamedTuple):
    size: int
    version: str  # changes whenever the object is written


class Bucket(Protocol):
    def stat(self, key: str) -> Stat: ...
    def read(self, key: str, span: range | None) -> bytes: ...
    def write(self, key: str, file: IO[bytes]) -> None: ...
    def keys(self, prefix: str) -> list[str]: ...
    def delete(self, key: str) -> None: ...
    def status(self, error: Exception) -> int | None: ...


@cache
def connect(scheme: str, bucket: str, _process: int) -> Bucket:
    """Once for each process, because a client's connections do not survive a fork."""
    if not bucket:
        raise BadInput(f"{scheme}:// names no bucket. Write {scheme}://BUCKET/PATH.")
    try:
        return _Gcs(bucket) if scheme == "gs" else _S3(bucket)
    except ImportError:
        raise missing_extra("gcs" if scheme == "gs" else "s3", f"{scheme}://{bucket}") from None


class _Gcs:
    def __init__(self, name: str) -> None:
        from google.cloud.storage import Client, retry

        self._bucket = Client(project=None).bucket(name)
        self._options = {"timeout": _TIMEOUT_SECONDS, "retry": retry.DEFAULT_RETRY}  # every call here is safe to repeat

    def stat(self, key: str) -> Stat:
        (blob := self._bucket.blob(key)).reload(**self._options)
        return Stat(blob.size, str(blob.generation))

    def read(self, key: str, span: range | None) -> bytes:
        ends = {"start": span.start, "end": span.stop - 1, "checksum": None} if span else {}
        return bytes(self._bucket.blob(key).download_as_bytes(**ends, **self._options))

    def write(self, key: str, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        self._bucket.blob(key).upload_from_file(file, rewind=True, size=size, **self._options)

    def keys(self, prefix: str) -> list[str]:
        return [blob.name for blob in self._bucket.list_blobs(prefix=prefix, **self._options)]

    def delete(self, key: str) -> None:
        self._bucket.blob(key).delete(**self._options)

    def status(self, error: Exception) -> int | None:
        return getattr(error, "code", None)


class _S3:
    def __init__(self, name: str) -> None:
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=10, read_timeout=_TIMEOUT_SECONDS, max_pool_connections=64)
        self._client, self._name = boto3.Session().client("s3", config=config), name

    def stat(self, key: str) -> Stat:
        answer = self._client.head_object(Bucket=self._name, Key=key)
        return Stat(answer["ContentLength"], answer["ETag"])

    def read(self, key: str, span: range | None) -> bytes:
        ends = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        return bytes(self._client.get_object(Bucket=self._name, Key=key, **ends)["Body"].read())

    def write(self, key: str, file: IO[bytes]) -> None:
        self._client.upload_fileobj(file, self._name, key)

    def keys(self, prefix: str) -> list[str]:
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._name, Key=key)

    def status(self, error: Exception) -> int | None:
        metadata: dict[str, int] = (getattr(error, "response", None) or {}).get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode")
