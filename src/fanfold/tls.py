"""The certificates that every HTTPS client trusts: the system's, or those of SSL_CERT_FILE and SSL_CERT_DIR."""

import os
import ssl
import sys
from functools import cache


def system_trust() -> ssl.SSLContext:
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    # Where OpenSSL's own file is the system's store, truststore would only read it again for every connection.
    if file or folder or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
