"""A worker process. It reads the work and then tasks from standard input, and answers each task."""

import os
import pickle
import queue
import threading
from typing import BinaryIO


def _listen(pipe: BinaryIO, messages: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes however the parent ends, and then so does this process, even mid-task."""
    try:
        while True:
            messages.put(pickle.load(pipe))
    finally:
        os._exit(0)


def serve() -> None:
    tasks, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, loading a library hangs while another thread waits on standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks, messages), daemon=True).start()
    from roitest.parallel.work import answer_pickled

    work = messages.get()
    while True:
        answer = answer_pickled(work, pickle.loads(messages.get()))
        try:
            pickle.dump(answer, answers)
            answers.flush()
        except OSError:  # the parent is gone: EPIPE here, but EINVAL on Windows
            os._exit(0)


if __name__ == "__main__":
    serve()
