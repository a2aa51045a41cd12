"""Prints each case before it runs, so that the last line names the one that crashed."""

import faulthandler
import itertools
import resource
import signal
import sys
import traceback
import warnings

from guards import cap_memory

from .cases import GROUPS


class TooLongError(Exception):
    """A valid job that would take days is interrupted, as Ctrl-C would."""


def interrupt(_, frame):
    """The signal may come after the call has ended."""
    if any(caller.f_code is attempt.__code__ for caller, _ in traceback.walk_stack(frame)):
        raise TooLongError


def attempt(call):
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    call()


def outcome(call):
    try:
        attempt(call)
    except SystemError:  # The extension broke a rule of Python's C interface.
        raise
    except Exception:
        return "raised"
    return "returned"


def main(group, first=0):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, interrupt)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    cap_memory(256 << 20)
    for index, (label, call) in itertools.islice(enumerate(GROUPS[group]()), int(first), None):
        signal.setitimer(signal.ITIMER_PROF, 20)  # Ends a call that cannot be interrupted.
        print(index, label, end=" ", flush=True)
        print(outcome(call))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


main(*sys.argv[1:])
