"""Runs beside other threads, signals and forks. A test that fails here may hang, and pytest then shows the stacks."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import opweave
import pytest

from examples import FOREVER, counter


@contextmanager
def ticking(handler: Callable[[Any, Any], Any]) -> Iterator[None]:
    """Calls a signal handler once, soon."""
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def in_child(work: Callable[[], bool]) -> bool:
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_a_run() -> None:
    session = counter()
    with ticking(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        session.run(None, FOREVER)
    count = session.read_variable("count")
    session.run(None, {"steps": 3})
    assert session.read_variable("count") == count + 3


def test_a_handler_that_uses_the_session_gets_an_error_and_no_deadlock() -> None:
    session = counter()
    with ticking(lambda *_: session.variables), pytest.raises(opweave.UnsupportedError, match="signal handler"):
        session.run(None, FOREVER)


def test_a_handler_that_does_not_raise_lets_the_run_go_on() -> None:
    options = opweave.RunOptions()
    with ticking(lambda *_: setattr(options, "terminate", True)), pytest.raises(opweave.CancelledError):
        counter().run(None, FOREVER, options)


def test_another_thread_can_run_and_cancel() -> None:
    session, options = counter(), opweave.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(opweave.CancelledError):
        session.run(None, FOREVER, options)
    options.terminate = False
    assert session.run(None, {"steps": 1}, options) == []


def test_a_deadline() -> None:
    with pytest.raises(opweave.DeadlineError):
        counter().run(None, FOREVER, opweave.RunOptions(deadline=0.05))
    with pytest.raises(opweave.InvalidArgumentError, match="seconds"):
        opweave.RunOptions(deadline=-1)


def test_threads_share_a_session_and_an_array() -> None:
    g = opweave.Graph()
    g.output("y", g.input("x", np.float32) * g.input("k", np.float32))
    session, counting, x = opweave.Session(g), counter(), np.ones(1 << 15, np.float32)

    def work(k: int) -> bool:
        counting.run(None, {"steps": 2})
        return bool((session.run(None, {"x": x, "k": k})[0] == k).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))
    assert counting.read_variable("count") == 200 and x.flags.owndata


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_and_drops_a_session_whose_threads_it_lacks() -> None:
    g = opweave.Graph()
    g.output("y", g.input("x", np.float32) + 1)
    sessions, feeds = [opweave.InferenceSession(g, threads=3)], {"x": np.zeros(1 << 18, np.float32)}
    sessions[0].run(None, feeds)

    def work() -> bool:
        # These take over the stacks of the threads that are gone, so joining those would never end.
        for _ in range(3):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        return bool((sessions.pop().run(None, feeds)[0] == 1).all())

    assert in_child(work)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_run_is_refused_the_session() -> None:
    session, options, forked = counter(), opweave.RunOptions(), []

    def is_refused() -> bool:
        with pytest.raises(opweave.UnsupportedError, match="forked"):
            session.run(None, {"steps": 1})
        return counter().run(None, {"steps": 1}) == []

    def fork() -> None:
        forked.append(in_child(is_refused))
        options.terminate = True

    # The handler runs within the run, so that is under way for certain.
    with ticking(lambda *_: threading.Thread(target=fork).start()), pytest.raises(opweave.CancelledError):
        session.run(None, FOREVER, options)
    assert forked == [True]


def test_the_interpreter_exits_with_a_run_under_way_and_an_array_on_loan() -> None:
    script = """
import threading, time, numpy, opweave, examples
lent = opweave.Graph().variable("v", numpy.zeros(9), copy=False)
threading.Thread(target=examples.counter().run, args=(None, examples.FOREVER), daemon=True).start()
time.sleep(0.01)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(__file__), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
