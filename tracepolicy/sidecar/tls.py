"""This module loads the sidecar's TLS certificate and key."""

import ssl

from tracepolicy.sidecar.config import Config, StartError


def tls_context(config: Config) -> ssl.SSLContext | None:
    """Return the context for the HTTP listeners, or None without TLS. Raises `StartError` if it does not load."""
    if not config.tls_cert or not config.tls_key:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
    except OSError as error:
        cause = (
            "they are not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise StartError(f"{config.tls_cert}, {config.tls_key}: {cause}") from error
    return context


def tls_pair(config: Config) -> tuple[bytes, bytes] | None:
    """Return the key and the certificate as gRPC takes them, or None without TLS."""
    return (config.tls_key.read_bytes(), config.tls_cert.read_bytes()) if config.tls_key and config.tls_cert else None
