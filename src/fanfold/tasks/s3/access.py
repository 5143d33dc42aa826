"""Reaching a bucket. The driver is always handed its credentials, so it never asks a cloud metadata address."""

import datetime as dt
import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import require
from fanfold.tasks.base import Context
from fanfold.tasks.s3.options import S3Options, check


class _Access(NamedTuple):
    bucket: str
    region: str
    endpoint: str | None
    credentials: tuple[str, str, str | None] | None


async def open_store(options: S3Options, bucket: str, context: Context) -> Any:
    env = os.environ.get
    region = options.region or env("AWS_REGION") or env("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = options.endpoint or env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
    check({"bucket": bucket, "endpoint": endpoint}, Path())
    access = _Access(bucket, region, endpoint, None if options.unsigned else _credentials(options))
    return await context.shared(access, lambda: nullcontext(_connect(access)))


def _credentials(options: S3Options) -> tuple[str, str, str | None]:
    """From the options or from the environment, never a mix."""
    given = options.access_key_id, options.secret_access_key, options.session_token
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    key, secret, token = given if any(given) else map(os.environ.get, names)
    if not (key and secret):
        raise ValueError(
            "there are no S3 credentials. Give both `access_key_id` and `secret_access_key`, or set AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY. For a public bucket, set `unsigned: true`."
        )
    if not re.fullmatch(r"[ -~]*", key + (token or "")):
        raise ValueError("the access key or session token holds a line break or another character that cannot be sent.")
    return key, secret, token or None


def _connect(access: _Access) -> Any:
    key, secret, token = access.credentials or ("", "", None)
    credentials = {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": None}
    # The second name is how the driver knows AWS_ENDPOINT_URL_S3, which would win over the option.
    names = ["endpoint", *["aws_endpoint_url_s3"] * ("AWS_ENDPOINT_URL_S3" in os.environ)] if access.endpoint else []
    return require("obstore.store", "s3").S3Store(
        access.bucket,
        config={"region": access.region, "skip_signature": not key, **dict.fromkeys(names, access.endpoint)},
        credential_provider=lambda: credentials,
        # A large object may take any time, so it is silence that is limited.
        client_options={"allow_http": True, "timeout": dt.timedelta(days=7), "read_timeout": dt.timedelta(minutes=1)},
        retry_config={"max_retries": 2},
    )
