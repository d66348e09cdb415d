"""The check before writing a file that the user named."""

from pathlib import Path


def require_writable(name: str | Path, overwrite: bool) -> None:
    """Refuse an output file before the work, not after it."""
    path = Path(name)
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{name} already exists and is not a file; choose another name")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{name} already exists; choose another name, or overwrite it")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such folder")
