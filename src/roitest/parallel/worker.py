"""A worker process. It reads the work and then tasks from standard input, and answers each task."""

import os
import pickle
import queue
import sys
import threading


def _listen(messages: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes however the parent ends, and then so does this process, even mid-task."""
    try:
        while True:
            messages.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    from roitest.parallel.work import answer_pickled

    work = messages.get()
    try:
        while True:
            pickle.dump(answer_pickled(work, pickle.loads(messages.get())), answers)
            answers.flush()
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    serve()
