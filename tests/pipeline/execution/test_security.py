import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.execution.security import LocalSecurity


def connect_pair(security):
    """Return the server's and the client's end of a TLS connection over a socket pair."""
    server, client = socket.socketpair()
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("worker")["ssl_context"]
    with ThreadPoolExecutor(1) as executor:
        client_end = executor.submit(client_context.wrap_socket, client)
        return server_context.wrap_socket(server, server_side=True), client_end.result()


@pytest.mark.slow
def test_broken_pipe_does_not_disconnect_other_sockets():
    security = LocalSecurity.temporary()
    healthy_server, healthy_client = connect_pair(security)
    broken_server, broken_client = connect_pair(security)
    with healthy_server, healthy_client, broken_server:
        broken_client.close()
        with pytest.raises((BrokenPipeError, ssl.SSLEOFError)):
            broken_server.send(b"message")
        healthy_server.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy_server.recv(1)
