"""A decoder process: executes pickled calls from standard input, until its parent closes it or dies."""

import os
import pickle
import sys
import threading
import traceback
from importlib import import_module
from queue import SimpleQueue

from vigat.errors import VideoError
from vigat.video.sampling import run_in_process

MEMORY_GIB = 8


def _receive_calls(calls: SimpleQueue) -> None:
    """Queue the calls. This has its own thread, so that the parent's exit is noticed during a long decode."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _execute_call(function: str, path: str, *arguments: object) -> object:
    try:
        return run_in_process(function, path, *arguments)
    except MemoryError:
        return VideoError(f"{path} needs more than the {MEMORY_GIB} GiB allowed for decoding. Scale it down.")
    except Exception as error:
        if not isinstance(error, VideoError):
            error.add_note(traceback.format_exc())
        return error


def main() -> None:
    if sys.platform == "linux":  # no other system enforces this limit
        import resource

        inherited, hard = resource.getrlimit(resource.RLIMIT_AS)
        if not 0 <= inherited < MEMORY_GIB << 30:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_GIB << 30, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    import_module("vigat.video.decode")  # a broken installation fails here, and is not reported as a video's error
    calls: SimpleQueue = SimpleQueue()
    threading.Thread(target=_receive_calls, args=(calls,), daemon=True).start()
    reply: object = "ready"
    try:
        while True:
            pickle.dump(reply, replies, protocol=5)  # writes an array from its own memory, with no copy
            replies.flush()
            del reply
            reply = _execute_call(*calls.get())
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    main()
