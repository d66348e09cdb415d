"""However a command fails, it ends with one line on standard error and a non-zero status."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from hashdb.cli.output import printable
from hashdb.errors import HashDBError, caller_names

# The Python arguments whose flags are not just their own names with dashes.
_FLAGS = {
    "n_bits=": "--bits",
    "ids=": "--id-column",
    "labels=": "--label-column",
    "documents=": "--document-column",
    "random_state=": "--seed",
}


class Group(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _one_line():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with suppress(AttributeError):
            sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        with _one_line(), _cleaning_up_when_terminated(), caller_names.set(self.python_names()):
            super().invoke(ctx)
            sys.stdout.flush()  # click keeps quiet about a closed pipe only if it sees it

    def python_names(self) -> dict[str, str]:
        """The subcommands and flags, by the Python names that the library's errors ask for."""
        names = {f"{name}()": f"'hashdb {name}'" for name in self.commands}
        for command in self.commands.values():
            for option in command.params:
                if isinstance(option, click.Option):
                    flag = option.opts[0]
                    name = flag.lstrip("-").replace("-", "_")
                    names[f"{name}="] = flag
                    if option.is_flag:
                        names[f"{name}=True"] = flag
                    for opposite in option.secondary_opts:
                        names[f"{name}=False"] = opposite
        return names | _FLAGS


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
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, HashDBError | ValueError | TypeError | OSError | ImportError):
        return str(error)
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
