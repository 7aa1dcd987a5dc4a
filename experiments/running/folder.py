"""An output folder that never loses anything: not another run's results, nor anyone's files."""

import hashlib
import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..._util.errors import SojournError

FORMAT = 1
MANIFEST = "run.json"
WORK = ".sojourn"  # the lock, finished pieces, and files that are being written
_PACKAGES = ("sojourn", "gymnasium", "numba", "numpy", "pandas", "scipy")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class Folder:
    """`manifest["files"]` has the digests of what the run wrote. Nothing else is ever replaced."""

    path: Path
    manifest: dict[str, Any]

    def write(self, files: dict[str, bytes], complete: bool = True) -> None:
        self.check_free(*files)
        # Noted first, with the old digests, so that a kill at any point leaves the files ours.
        owned = self.manifest["files"]
        for name, content in files.items():
            owned[name] = sorted({*owned.get(name, ()), digest(content)})
        self.save_manifest()
        for name, content in files.items():
            self.replace(self.path / name, content)
        owned.update({name: [digest(content)] for name, content in files.items()})
        self.manifest["complete"] = complete
        self.save_manifest()

    def check_free(self, *names: str) -> None:
        for name in names:
            path, ours = self.path / name, self.manifest["files"].get(name, ())
            if os.path.lexists(path) and not (path.is_file() and digest(path.read_bytes()) in ours):
                why = "has been changed since this run wrote it" if ours else "is not this run's"
                raise SojournError(f"{path} {why}; move it, or choose another folder")

    def save_manifest(self) -> None:
        text = json.dumps(self.manifest, indent=2, ensure_ascii=False)
        self.replace(self.path / MANIFEST, f"{text}\n".encode())

    def replace(self, path: Path, content: bytes) -> None:
        """Write all of `content` or none of it."""
        draft = self.path / WORK / "draft"
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise SojournError(f"cannot write {path}: {error.strerror}") from None


def inspect_folder(path: Path, run: dict[str, Any], *names: str) -> Folder:
    """The folder, if `run` may write `names` in it. Nothing is created."""
    manifest = {
        "format": FORMAT,
        "run": run,
        "versions": versions(),
        "complete": False,
        "files": {},
    }
    if os.path.lexists(path / MANIFEST):
        try:
            found = json.loads((path / MANIFEST).read_bytes())
            if found["format"] > FORMAT:
                raise SojournError(f"{path} was written by a newer Sojourn; choose another folder")
            manifest = found | {key: found[key] for key in manifest}
            different = _differences(manifest["run"], json.loads(json.dumps(run)))
        except (OSError, UnicodeError, json.JSONDecodeError, KeyError, TypeError):
            raise SojournError(
                f"{path / MANIFEST} is not Sojourn's; choose another folder"
            ) from None
        if different:
            raise SojournError(
                f"{path} holds a different run (it differs in {', '.join(different)}); choose "
                "another folder"
            )
    folder = Folder(path, manifest)
    folder.check_free(*names)
    return folder


@contextmanager
def claimed(path: Path, run: dict[str, Any], *names: str) -> Iterator[Folder]:
    """The folder, for this process alone."""
    inspect_folder(path, run, *names)
    try:
        (path / WORK).mkdir(parents=True, exist_ok=True)
        with FileLock(path / WORK / "lock", timeout=0):
            folder = inspect_folder(path, run, *names)
            folder.save_manifest()
            yield folder
    except Timeout:
        raise SojournError(f"another process is writing to {path}") from None
    except OSError as error:
        if error.filename is None:
            raise
        raise SojournError(f"cannot write {error.filename}: {error.strerror}") from None


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    if old["command"] != new["command"]:
        return ["command"]
    old, new = ({**run, **run["settings"], "settings": None} for run in (old, new))
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
