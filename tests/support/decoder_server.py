"""A fork server for decoder processes, which would otherwise each take about 0.5 s to import NumPy, PyAV and OpenCV.

A forked decoder runs the real `decoder_process.main`. Only forked commands use the server: the decoders of pytest's own
process and of a new interpreter start as usual.
"""

import os
import pkgutil
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

import vigat.video
from vigat.video import decoder_process
from vigat.video.pool import SINGLE_THREAD_ENVIRONMENT

PID_BYTES = 8
ORIGINAL_POPEN = subprocess.Popen


class ForkedDecoder:
    """The part of `subprocess.Popen` that DecoderProcess uses. `connection` leads to the server."""

    def __init__(self, connection):
        call_reader, call_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        socket.send_fds(connection, [b"\0"], [call_reader, reply_writer, 2])  # its stdin, stdout and stderr
        os.close(call_reader)
        os.close(reply_writer)
        self.stdin = os.fdopen(call_writer, "wb")
        self.stdout = os.fdopen(reply_reader, "rb")
        self._process = psutil.Process(int.from_bytes(self.stdout.read(PID_BYTES)))

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self):
        """Return at once, since the server reaps its children."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdout.close()
        self.stdin.close()


def enable_decoder_server():
    """Start the server, and make it supply the decoders of this process and of its forks. It exits after them."""
    connection, server_connection = socket.socketpair()
    with server_connection:
        server = ORIGINAL_POPEN(
            [sys.executable, "-m", __name__],
            stdin=server_connection,
            cwd=Path(__file__).parents[2],
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
            start_new_session=True,
        )

    class Popen(ORIGINAL_POPEN):
        decoder_server = server  # a collected Popen warns that its process still runs

        def __new__(cls, args, *_, **__):
            is_decoder = isinstance(args, list) and args[-1] == decoder_process.__name__
            return ForkedDecoder(connection) if is_decoder else super().__new__(cls)

    subprocess.Popen = Popen


def disable_decoder_server():
    """Make later decoders children of this process, for a test that checks that they exit with it."""
    subprocess.Popen = ORIGINAL_POPEN


def serve_decoders():
    """Fork a decoder for each three descriptors that arrive on standard input."""
    video_modules = [module.name for module in pkgutil.iter_modules(vigat.video.__path__, "vigat.video.")]
    for name in ("cv2", "numpy.ma", *video_modules):
        import_module(name)
    with socket.socket(fileno=os.dup(0)) as connection:
        while descriptors := socket.recv_fds(connection, 1, 3)[1]:
            if not os.fork():
                for target, descriptor in enumerate(descriptors):
                    os.dup2(descriptor, target)
                    os.close(descriptor)
                os.write(1, os.getpid().to_bytes(PID_BYTES))
                decoder_process.main()
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:  # reap the decoders that have exited
                    pass


if __name__ == "__main__":
    serve_decoders()
