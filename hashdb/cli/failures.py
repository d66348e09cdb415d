"""However a command fails, it ends with one line on standard error and a non-zero status."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from hashdb.cli.output import printable
from hashdb.errors import HashDBError, IndexNotFoundError

# The library's advice names Python's keywords.
_OPTIONS = {
    "keep_vectors=True": "--keep-vectors",
    "confirm=": "--confirm",
    "rescore=": "--rescore",
    "labels=": "--label-column",
    "ids=": "--id-column",
    "codes=": "--codes",
    "n_bits=": "--bits",
    "n_bits": "--bits",
    "or overwrite it": "or pass --overwrite",
}
_KEYWORD = re.compile(rf"(?<= )({'|'.join(_OPTIONS)})(?=[ ,;]|$)")


class Group(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _one_line():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with suppress(AttributeError):
            sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        with _one_line(), _cleaning_up_when_terminated():
            super().invoke(ctx)
            sys.stdout.flush()  # click keeps quiet about a closed pipe only if it sees it


@contextmanager
def _one_line() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError, click.exceptions.Exit, click.exceptions.NoArgsIsHelpError:
        raise
    except KeyboardInterrupt, click.Abort:
        raise _failure("interrupted", 130) from None
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "hashdb"
        raise _failure(f"{error.format_message()} See '{command} --help'.", 2) from None
    except click.ClickException as error:
        raise _failure(error.format_message(), 1) from None
    except Exception as error:
        if os.environ.get("HASHDB_TRACEBACK"):
            raise
        raise _failure(_describe(error), 1) from None


def _describe(error: Exception) -> str:
    if isinstance(error, IndexNotFoundError):
        return f"{str(error).split(';')[0]}; 'hashdb build' or 'create' makes one"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, HashDBError | ValueError | TypeError | OSError | ImportError):
        return _KEYWORD.sub(lambda found: _OPTIONS[found[0]], str(error))
    return f"{type(error).__name__}: {error} (set HASHDB_TRACEBACK=1 to see where)"


def _failure(message: str, status: int) -> click.ClickException:
    failure = click.ClickException(printable(" ".join(message.splitlines())))
    failure.exit_code = status  # type: ignore[misc]
    return failure


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """Unwind on SIGTERM, which removes drafts and unpacked copies."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
