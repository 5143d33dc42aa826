"""The certificates that every HTTPS client trusts: the system's, or those of SSL_CERT_FILE and SSL_CERT_DIR."""

import os
import ssl
import sys

_shared: dict[tuple[str | None, str | None], ssl.SSLContext] = {}


def system_trust() -> ssl.SSLContext:
    """One context for all, since making one is slow. It must not be changed."""
    if (named := _named()) not in _shared:
        _shared[named] = new_context()
    return _shared[named]


def new_context() -> ssl.SSLContext:
    # Where OpenSSL's own file is the system's store, truststore would only read it again for every connection.
    if any(_named()) or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _named() -> tuple[str | None, str | None]:
    return os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
