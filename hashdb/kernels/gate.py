"""Tracks what the threads are in the middle of, so that a close or a fork can wait for them.

A thread that uses a place, such as an open file, lists itself in `visits` and then looks whether
the place is paused. A thread that needs the place to itself lists itself in `pauses` and then
waits for the visits to end. So visitors take no lock, and never wait for each other.

Ctrl-C can strike at the start of a Python function and after a call of a built-in one. In Python
3.14 that includes the `__enter__` of a lock, which then stays locked. So whatever must be undone
here is done inside a `try`, and undone by the first step of its `finally`.
"""

import _imp
import concurrent.futures.thread  # noqa: F401 - see the last line
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from threading import RLock, get_ident
from types import FrameType
from typing import Any

from hashdb.data import system

_EVERYWHERE = object()  # the place that a fork pauses
_POLL_SECONDS = 0.0005
_FIRST_PAUSE_SECONDS = 0.05

# Each value is a thread and a place. The keys only tell the entries apart.
visits: dict[object, tuple[int, object]] = {}
pauses: dict[object, tuple[int, object]] = {}

# Other modules add to these what a fork must respect.
held_over_fork: list[Any] = [vars(logging)["_lock"]]  # reentrant; no other thread may hold them
before_fork: list[Callable[[], None]] = []  # called once the other threads are outside
in_child: list[Callable[[], None]] = []

_lock = RLock()
_forks: dict[int, list[Callable[[], None]]] = {}  # for each forking thread, what it must release


def locked[T](action: Callable[[], T], busy: Callable[[], T] | None = None) -> T:
    """Call `action` under the one lock for opening and closing, which also holds off forks.

    If `busy` is given and another thread has the lock, call that instead of waiting.
    """
    lock = _lock
    try:
        return action() if lock.acquire(busy is None) or busy is None else busy()
    finally:
        try:  # noqa: SIM105 - Ctrl-C could strike inside `suppress`, before the release
            lock.release()
        except RuntimeError:  # it was never acquired
            pass


def visitors(place: object) -> list[int]:
    """The threads that are inside. A signal handler or a generator can find its own among them."""
    return [thread for thread, where in visits.copy().values() if where is place]


def pausers(place: object) -> list[int]:
    """The threads that keep visitors out."""
    return [thread for thread, where in pauses.copy().values() if where in (place, _EVERYWHERE)]


def is_forked_from(place: object) -> bool:
    """Whether a thread is forking from inside, which a fork cannot wait for."""
    return not _forks.keys().isdisjoint(visitors(place))


def wait_while(condition: Callable[[], object]) -> None:
    """Poll. That keeps visitors from having to wake anyone, and only rare events wait."""
    while condition():
        time.sleep(_POLL_SECONDS)


def alone(place: object, action: Callable[[], None], wait: bool = True) -> None:
    """Call `action`, `locked`, while no other thread is inside `place` or can enter it.

    Without `wait`, do nothing unless that is so at once.
    """
    token = object()
    try:
        if wait:
            _pause(token, place)
            locked(action)
        else:
            pauses[token] = get_ident(), place
            if not _others_inside(place):
                locked(action, busy=lambda: None)
    finally:
        pauses.pop(token, None)


def _pause(token: object, place: object, seize: Callable[[], bool] = lambda: True) -> None:
    """Keep new visitors out until the others have left and `seize` has succeeded.

    A visitor may be slow, or may itself wait for a thread that is kept out. So each pause has a
    time limit. After it everyone goes on until that visitor has left, and a longer pause follows.
    """
    seconds = _FIRST_PAUSE_SECONDS
    while True:
        pauses[token] = get_ident(), place
        deadline = time.monotonic() + seconds
        while (slow := _others_inside(place)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if not slow and seize():
            return
        del pauses[token]
        if slow:
            seconds *= 4
        time.sleep(20 * _POLL_SECONDS)
        while slow & _others_inside(place):
            time.sleep(_POLL_SECONDS)


def _others_inside(place: object) -> set[object]:
    """The visits to wait for. Two threads that fork from inside must not wait for each other."""
    exempt = set(_forks) if place is _EVERYWHERE else {get_ident()}
    return {
        token
        for token, (thread, where) in visits.copy().items()
        if place in (where, _EVERYWHERE) and thread not in exempt
    }


def _prepare_fork() -> None:
    """Wait until no other thread is in the middle of anything that a child would need."""
    _forks[get_ident()] = []
    _pause(get_ident(), _EVERYWHERE, _seize_locks)
    for prepare in before_fork:
        prepare()


def _seize_locks() -> bool:
    """Take all locks that a fork needs, or none, so that waiting for one cannot deadlock."""
    releases = _forks[get_ident()]
    for lock in (_lock, *held_over_fork):
        releases.append(lock.release)
        if not lock.acquire(timeout=_POLL_SECONDS):
            break
    else:
        releases.append(_imp.release_lock)
        _imp.acquire_lock()  # no import can begin now
        stacks = sys._current_frames()
        # An import that ended meanwhile may have brought more locks, so they are counted again.
        if len(releases) == len(held_over_fork) + 2 and not any(
            _imports_for_hashdb(frame) for thread, frame in stacks.items() if thread not in _forks
        ):
            return True
    _release(releases)
    return False


def _imports_for_hashdb(frame: FrameType | None) -> bool:
    """Whether a thread is importing a part of hashdb, or anything at hashdb's request.

    A child would wait forever for such a module. Other imports are not waited for, because a
    whole program may run inside one.
    """
    importing = False
    while frame is not None:  # from the innermost call outwards
        code = frame.f_code
        if code.co_filename == "<frozen importlib._bootstrap>":
            importing = True
            if code.co_name == "_find_and_load" and _is_hashdb(frame.f_locals.get("name")):
                return True
        elif importing and _is_hashdb(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _is_hashdb(module_name: object) -> bool:
    return str(module_name).partition(".")[0] == "hashdb"


def _release(releases: list[Callable[[], None]]) -> None:
    while releases:
        with suppress(RuntimeError):  # it was never acquired
            releases.pop()()


def _resume_parent() -> None:
    pauses.pop(get_ident(), None)
    _release(_forks.pop(get_ident(), []))


def _start_child() -> None:
    global _lock
    _resume_parent()
    _lock = RLock()  # Ctrl-C can end the wait for it, and the fork then happens all the same
    _forks.clear()
    pauses.clear()
    for token, (thread, _) in visits.copy().items():
        if thread != get_ident():
            del visits[token]
    for start in in_child:
        start()


# The newest hook runs first. This one must come before those of `logging` and `concurrent.futures`,
# which take locks that the threads being waited for may need.
system.around_fork(_prepare_fork, _resume_parent, _start_child)
