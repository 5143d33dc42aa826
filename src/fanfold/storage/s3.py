"""Amazon S3, and stores with its API."""

import datetime as dt
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from fanfold.errors import require
from fanfold.storage.bucket import MOST_PARTS, RETRIES, Bucket, in_order
from fanfold.storage.store import Entry, StorageError, check_key

T = TypeVar("T")

_AMAZON = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
# obstore asks again five minutes before this time. So it asks once a second, and botocore decides when to renew.
_LEASE = dt.timedelta(minutes=5, seconds=1)
_LARGEST_COPY = 5 << 30  # that S3 makes in one request
_COPY_PART_BYTES = 512 << 20
# What a copy loses unless it is asked for again. A copy in parts loses the second kind too.
_PLACEMENT = ("StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
_HEADERS = ("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType", "Metadata")


class Access(NamedTuple):
    """What is left out comes from botocore's chain: the variables, the profile, and then the machine's role."""

    region: str | None = None
    endpoint: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    unsigned: bool = False


class S3Bucket(Bucket):
    scheme = extra = "s3"

    def __init__(self, name: str, access: Access = Access(), retries: int = RETRIES) -> None:  # noqa: B008
        super().__init__(name, retries)
        self._errors = require("botocore.exceptions", "s3")
        self._unsigned = access.unsigned or os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1")
        self._session = require("botocore.session", "s3").get_session()
        if access.access_key_id or access.secret_access_key or access.session_token:
            if not (access.access_key_id and access.secret_access_key):
                raise StorageError("give both `access_key_id` and `secret_access_key`, or neither.")
            self._session.set_credentials(access.access_key_id, access.secret_access_key, access.session_token)
        config = require("botocore.config", "s3").Config(
            signature_version=require("botocore", "s3").UNSIGNED if self._unsigned else None,
            retries={"mode": "standard", "max_attempts": retries},
            connect_timeout=10,
            max_pool_connections=64,
        )
        from fanfold.storage.botocore_models import load_quickly  # now that botocore is known to be there

        with self._explaining("reach", ""):
            load_quickly(self._session)
            self._credentials()
            # Every other AWS library reads AWS_REGION, and Kubernetes sets it.
            region = access.region or os.environ.get("AWS_REGION") or self._session.get_config_variable("region")
            self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
            self._client = self._session.create_client(
                "s3", region or "us-east-1", endpoint_url=access.endpoint, config=config
            )
        self._connect(self._client.meta.region_name)

    def _connect(self, region: str) -> None:
        endpoint = self._client.meta.endpoint_url
        # The second name is how obstore knows AWS_ENDPOINT_URL_S3, which would win over the first.
        names = ["endpoint", *["aws_endpoint_url_s3"] * ("AWS_ENDPOINT_URL_S3" in os.environ)]
        config = {} if _AMAZON.fullmatch(endpoint) else dict.fromkeys(names, endpoint)
        config |= {"region": region, "skip_signature": self._unsigned}
        store = self._obstore.store.S3Store
        self._driver = store(self.name, config=config, credential_provider=self._credentials, **self._settings)
        self._region = region

    def _credentials(self) -> dict[str, Any]:
        if self._unsigned:
            return {"access_key_id": "", "secret_access_key": "", "expires_at": None}
        if (found := self._session.get_credentials()) is None:
            raise StorageError(
                "there are no S3 credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give "
                "the machine a role. For a public bucket, set AWS_SKIP_SIGNATURE=true, or `unsigned` in the `s3` task."
            )
        key, secret, token, *_ = found.get_frozen_credentials()
        if not re.fullmatch(r"[ -~]*", key + (token or "")):
            raise StorageError("the access key or session token holds a line break, or the like, and cannot be sent.")
        expires = dt.datetime.now(dt.UTC) + _LEASE
        return {"access_key_id": key, "secret_access_key": secret, "token": token or None, "expires_at": expires}

    def _call(self, action: str, key: str, request: Callable[[], T]) -> T:
        """botocore follows a wrong region by itself. obstore has to be told."""
        region = self._region
        try:
            return super()._call(action, key, request)
        except StorageError as error:
            if error.status not in (301, 400) or (right := self._find_region()) in (None, region):
                raise
        self._connect(right)
        return super()._call(action, key, request)

    def _find_region(self) -> Any:
        try:
            reply = self._client.head_bucket(Bucket=self.name)
        except self._errors.ClientError as error:  # even a refusal names it
            reply = error.response
        except self._errors.BotoCoreError:
            return None
        return reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")

    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        asked = {"Bucket": self.name, "Prefix": prefix} | ({"Delimiter": delimiter} if delimiter else {})
        with self._explaining("list", prefix):
            for page in self._client.get_paginator("list_objects_v2").paginate(**asked):
                objects = [
                    Entry(found["Key"], found["Size"], found["LastModified"], found.get("ETag", "").strip('"'))
                    for found in page.get("Contents", ())
                ]
                yield from in_order([*objects, *(found["Prefix"] for found in page.get("CommonPrefixes", ()))])

    def check_writable(self, key: str) -> None:
        """Not every store with this API heeds a condition. An upload that is begun and given up changes nothing."""
        check_key(key)
        with self._explaining("write", key):
            upload = self._client.create_multipart_upload(Bucket=self.name, Key=key)
        self._abort(Bucket=self.name, Key=key, UploadId=upload["UploadId"])

    def copy(self, key: str, to_bucket: str, to_key: str) -> None:
        """The server copies, with the same encryption and storage class. obstore can ask for neither."""
        check_key(key)
        source, target = {"Bucket": self.name, "Key": key}, {"Bucket": to_bucket, "Key": to_key}
        with self._explaining("copy", key):
            found = self._client.head_object(**source)
            copy = {"CopySource": source, "CopySourceIfMatch": found["ETag"]}
            kept = {name: found[name] for name in _PLACEMENT if found.get(name)}
            if to_bucket != self.name and kept.get("ServerSideEncryption") == "AES256":
                del kept["ServerSideEncryption"]  # S3 does no less, and the other bucket's default may be more
            if found["ContentLength"] <= _LARGEST_COPY:
                self._client.copy_object(**target, **copy, **kept)
            else:
                kept |= {name: found[name] for name in _HEADERS if found.get(name)}
                if found.get("TagCount"):
                    tags = self._client.get_object_tagging(**source)["TagSet"]
                    kept["Tagging"] = urlencode({tag["Key"]: tag["Value"] for tag in tags})
                self._copy_in_parts(target, copy, kept, found["ContentLength"])

    def _copy_in_parts(self, target: dict[str, str], copy: dict[str, Any], kept: dict[str, Any], size: int) -> None:
        upload = target | {"UploadId": self._client.create_multipart_upload(**target, **kept)["UploadId"]}
        step, parts = max(_COPY_PART_BYTES, size // MOST_PARTS + 1), []
        try:
            for number, start in enumerate(range(0, size, step), 1):
                span = f"bytes={start}-{min(start + step, size) - 1}"
                copied = self._client.upload_part_copy(**upload, **copy, PartNumber=number, CopySourceRange=span)
                parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            self._abort(**upload)
            raise

    def _abort(self, **upload: str) -> None:
        with suppress(self._errors.ClientError, self._errors.BotoCoreError):
            self._client.abort_multipart_upload(**upload)

    @contextmanager
    def _explaining(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except self._errors.ClientError as error:
            said, status = error.response["Error"], error.response["ResponseMetadata"].get("HTTPStatusCode")
            words = [] if said.get("Code") == str(status) else [said.get("Code"), said.get("Message")]
            raise self.refusal(action, key, status, words, str(error)) from None
        except (self._errors.ConnectionError, self._errors.HTTPClientError) as error:
            raise self.refusal(action, key, None, [], str(error)) from None
        except (self._errors.BotoCoreError, ValueError) as error:  # such as a profile that is not there
            raise StorageError(f"cannot {action} {self.uri(key)}: {str(error).rstrip('.')}.") from None


def _time(text: Any) -> Any:
    """botocore's own parser takes most of the time of a listing."""
    if isinstance(text, str) and text[4:5] == "-" and text.endswith("Z"):
        return dt.datetime.fromisoformat(text)
    return require("botocore.utils", "s3").parse_timestamp(text)
