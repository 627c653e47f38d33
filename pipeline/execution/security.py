"""TLS for the local cluster of several GPUs, with a workaround for CPython issue 148594.

After a system error such as a broken pipe, the `ssl` module leaves the error in OpenSSL's queue for that thread. The
thread's next read, on any other connection, then fails with it. Dask has one thread for all connections, so a healthy
worker would be disconnected, and its GPU would idle for the rest of the job.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Security


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(socket: ssl.SSLSocket, *arguments: Any, **options: Any) -> Any:
        try:
            return method(socket, *arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # `ssl` has no function that clears the queue, but this failure does
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return call_method


class _IsolatedSocket(ssl.SSLSocket):
    """A TLS socket whose errors do not reach other sockets. These are the methods that Tornado's I/O goes through."""

    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


class LocalSecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _isolate_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _isolate_sockets(super().get_listen_args(role))


def _isolate_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _IsolatedSocket
    return arguments
