"""Write a file whole, or leave it as it was."""

import contextlib
import errno
import secrets
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".draft-"


@contextlib.contextmanager
def replacing(path: Path, make_folder: bool = True) -> Iterator[Path]:
    """A new file beside `path`, with an ASCII name, which takes its place once it is complete."""
    draft = path.parent / f"{PREFIX}{secrets.token_hex(8)}"
    try:
        # /dev/stdout looks like a file when it leads to one.
        if path.exists() and (not path.is_file() or path.absolute().parent == Path("/dev")):
            raise OSError(errno.EINVAL, "It is not a regular file")
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(exist_ok=False)
        yield draft
        draft.replace(path)
    except OSError as error:
        if isinstance(error.__cause__, OSError):  # it names an inner draft's file already
            raise
        reason = error.strerror or error
        raise OSError(error.errno, f"cannot write {str(path)!r}: {reason}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
