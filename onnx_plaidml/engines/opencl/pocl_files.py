"""Carry PoCL's compiled files between its workspace and the cache, as one archive per program.

A program binary would do the same, but to make one PoCL compiles every kernel a second time.
"""

import contextlib
import io
import shutil
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path

from onnx_plaidml import cache
from onnx_plaidml.engines.opencl import workspace
from onnx_plaidml.engines.runtime import exiting

_PROGRAM_FOLDERS = "??/*"


class ProgramFiles:
    """The folders of one program. Only one thread at a time may make or use these objects."""

    def __init__(self, root: Path, key: str, is_cached: bool) -> None:
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._root, self._key, self._is_cached = root, key, is_cached
        self._folders: set[Path] = set()
        self._saved: list[Path] = []
        self._cache = cache.root()
        """The one that has the saved files."""

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """PoCL names a program's folder by a hash of its own, so watch which one appears."""
        before = set(self._root.glob(_PROGRAM_FOLDERS))
        restored = [] if self._folders else self._restore()
        try:
            yield
        finally:
            self._folders.update(set(self._root.glob(_PROGRAM_FOLDERS)) - before)
            self._saved = restored or self._saved

    def save(self) -> None:
        """PoCL adds a file at a kernel's first launch, and another at its first large one."""
        if self._cache != cache.root():
            self._cache, self._saved = cache.root(), []
        with contextlib.suppress(OSError):
            files = sorted(p for folder in self._folders for p in folder.rglob("*") if p.is_file())
            if self._is_cached and not set(files) <= set(self._saved):
                archive = io.BytesIO()
                with zipfile.ZipFile(archive, "w", strict_timestamps=False) as writer:
                    for path in files:
                        writer.write(path, path.relative_to(self._root))
                cache.write(self._key, archive.getvalue())
                self._saved = files

    def remove(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.parent.rmdir()

    def _restore(self) -> list[Path]:
        if (stored := cache.read(self._key)) is None:
            return []
        restored = []
        with zipfile.ZipFile(io.BytesIO(stored)) as reader:
            for name in reader.namelist():
                path = self._root / name
                with contextlib.suppress(OSError):  # PoCL makes what is missing
                    cache.replace(path, reader.read(name))
                    restored.append(path)
        return restored


_in_use: dict[str, ProgramFiles] = {}


def files_for(key: str, user: object, is_cached: bool) -> ProgramFiles | None:
    """The files stay in the workspace while `user` lives. None if there is no workspace."""
    if (root := workspace.folder()) is None:
        return None
    if not _in_use:
        exiting.at_exit(_save_all)
    files = _in_use.setdefault(key, ProgramFiles(root, key, is_cached))
    files.users.add(user)
    for unused in [other for other in _in_use if not _in_use[other].users]:
        _in_use[unused].save()
        _in_use.pop(unused).remove()
    return files


def _save_all() -> None:
    for files in _in_use.values():
        files.save()
