"""Runs a study in pieces, on local cores or a Dask cluster, and resumes where it stopped."""

import json
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from ..core.errors import SojournError, check_count, require_extra
from .config import read_toml
from .folder import WORK, Folder, claimed, digest, versions
from .report import as_text, csv_bytes, report_files
from .study import find_study
from .sweep import Point, Sweep, lay_out, merged, settings_text
from .world import forget_worlds


class StudyFailed(SojournError):
    """Some pieces failed. `results` has the rows of the others."""

    results: pd.DataFrame


class _Task(NamedTuple):
    """All that another process needs to run one piece."""

    number: int
    study: str
    setting: dict[str, Any]
    seed: int | None
    home: str


class _Outcome(NamedTuple):
    number: int
    rows: str | None  # as JSON, which is also how they are stored
    failure: str = ""


def run(
    study: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    verbose: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Run a study, given by name or as a TOML file, and return its rows.

    Keywords override its settings, and a list is a sweep. With `out`, the results, figures and
    report go in that folder, and a run that was stopped goes on from where it was. `workers`
    defaults to all cores; `scheduler` is the address of a Dask cluster to use instead. `verbose`
    shows progress and prints the findings.
    """
    return run_study(study, out, settings, workers, scheduler, verbose)


def run_study(
    study: str | PathLike[str],
    out: str | PathLike[str] | None,
    settings: Mapping[str, Any],
    workers: int | None,
    scheduler: str | None,
    verbose: bool,
) -> pd.DataFrame:
    name, given, home = _request(study, settings)
    workers = joblib.cpu_count() if workers is None else check_count("workers", workers, 1)
    forget_worlds()
    with _importing_from(str(home)):
        sweep = lay_out(name, given, home)
        pieces = [(point, seed) for point in sweep.points for seed in _seeds(sweep, point)]
        identity = {
            "command": "run",
            "study": name,
            "settings": sweep.settings,
            "seed_list": sorted({seed for _, seed in pieces if seed is not None}),
            "inputs": sweep.inputs,
        }
        claim = (
            nullcontext()
            if out is None
            else claimed(Path(out), identity, "results.csv", "report.html")
        )
        with claim as folder:
            tasks = [
                _Task(number, name, point.setting.model_dump(), seed, str(home))
                for number, (point, seed) in enumerate(pieces)
            ]
            executor = _on_cluster(scheduler) if scheduler else _on_cores(workers)
            done, failures = _complete(tasks, executor, folder, identity, verbose)
            frames = {n: _frame(done[n], *pieces[n]) for n in sorted(done)}
            results = _joined(list(frames.values()))
            if folder is not None and frames:
                folder.write({"results.csv": csv_bytes(results)}, complete=False)
            if failures:
                raise _failed(failures, pieces, results)
            if folder is not None or verbose:
                cases = _findings(sweep, [point for point, _ in pieces], frames)
                if folder is not None:
                    text = settings_text({"study": name, **sweep.settings})
                    folder.write(report_files(f"{name}: {sweep.study.summary}", cases, text))
                if verbose:
                    print(as_text(cases))
    return results


def _request(study: Any, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any], Path]:
    """The study's name, the settings given, and the folder that their names are relative to."""
    path = Path(study)
    if isinstance(study, str) and path.suffix.lower() != ".toml":
        return study, dict(overrides), Path.cwd()
    given = read_toml(path)
    if not isinstance(name := given.pop("study", None), str):
        raise SojournError(f'{path} must name its study, as in study = "four-rooms"')
    return name, merged(given, overrides), path.resolve().parent


@contextmanager
def _importing_from(home: str) -> Iterator[None]:
    added = [place for place in (home, str(Path.cwd())) if place not in sys.path]
    sys.path.extend(added)  # last, so that a user's file cannot hide a library
    try:
        yield
    finally:
        for place in added:
            sys.path.remove(place)


def _seeds(sweep: Sweep, point: Point) -> list[int | None]:
    first, count = point.setting.seed, point.setting.seeds if sweep.study.each_seed else 0
    return [*([None] if sweep.study.once else []), *range(first, first + count)]


Executor = Callable[[list[_Task]], Iterator[_Outcome]]


def _complete(
    tasks: list[_Task], executor: Executor, folder: Folder | None, identity: Any, verbose: bool
) -> tuple[dict[int, str], dict[int, str]]:
    """Each piece's rows, stored or newly found, and why each of the others failed."""
    done, failures, mark = {}, {}, digest(json.dumps(identity, sort_keys=True).encode())[:12]

    def stored(folder: Folder, number: int) -> Path:
        return folder.path / WORK / f"{mark}-{number}.json"

    if folder is not None:
        found = [task.number for task in tasks if stored(folder, task.number).exists()]
        done = {number: stored(folder, number).read_text("utf-8") for number in found}
        if len(done) < len(tasks) and folder.manifest["versions"] != versions():
            raise SojournError(
                f"{folder.path} was begun with other versions, {folder.manifest['versions']}, and "
                "results from two sets would be mixed; choose another folder"
            )
    waiting = [task for task in tasks if task.number not in done]
    with tqdm(total=len(tasks), initial=len(done), unit="piece", disable=not verbose) as bar:
        for number, rows, failure in executor(waiting) if waiting else ():
            if rows is None:
                failures[number] = failure
            else:
                done[number] = rows
                if folder is not None:
                    folder.replace(stored(folder, number), rows.encode())
            bar.update()
    return done, failures


def _on_cores(workers: int) -> Executor:
    def execute(tasks: list[_Task]) -> Any:
        pool = joblib.Parallel(
            min(workers, len(tasks)), return_as="generator_unordered", batch_size=1
        )
        return pool(map(joblib.delayed(_run_piece), tasks))

    return execute


def _on_cluster(address: str) -> Executor:
    """Futures, not joblib's Dask backend, which hangs on a piece that keeps killing its worker."""
    require_extra("distributed", "dask")
    distributed: Any = __import__("distributed")

    def execute(tasks: list[_Task]) -> Iterator[_Outcome]:
        try:
            client = distributed.Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise SojournError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        with client:
            futures = client.map(_run_piece, tasks, pure=False)
            numbers = {future.key: task.number for future, task in zip(futures, tasks, strict=True)}
            for future in distributed.as_completed(futures, loop=client.loop):
                try:
                    yield future.result()
                except distributed.KilledWorker:
                    yield _Outcome(numbers[future.key], None, "it killed every worker that ran it")
                future.release()

    return execute


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _run_piece(task: _Task) -> _Outcome:
    if task.home not in sys.path:
        sys.path.append(task.home)
    try:
        study = find_study(task.study)
        setting = study.setting(**task.setting)
        # Linear algebra rounds differently on more threads, and results must not depend on that.
        with _thread_pools().limit(limits=1):
            if task.seed is None:
                rows = study.once and study.once(setting)
            else:
                rows = study.each_seed and study.each_seed(setting, task.seed)
        frame: Any = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows or ()))
        return _Outcome(task.number, json.dumps(frame.to_dict("list")))
    except SojournError as error:
        return _Outcome(task.number, None, str(error))
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return _Outcome(task.number, None, f"{error!r} at {where.filename}:{where.lineno}")


def _frame(rows: str, point: Point, seed: int | None) -> pd.DataFrame:
    columns = json.loads(rows)
    length = len(next(iter(columns.values()), ()))
    seeds = pd.array([seed] * length, "Int64")
    return pd.DataFrame({**point.swept, "seed": seeds, **columns}, range(length))


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _described(swept: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in swept.items())


def _findings(sweep: Sweep, points: list[Point], frames: dict[int, pd.DataFrame]) -> dict[str, Any]:
    cases: dict[str, list[int]] = {}
    for number, point in enumerate(points):
        apart = {
            key: value for key, value in point.swept.items() if key not in sweep.study.compared
        }
        cases.setdefault(_described(apart), []).append(number)
    return {
        heading: sweep.study.findings(points[own[0]].setting, _joined([frames[n] for n in own]))
        for heading, own in cases.items()
    }


def _failed(failures: dict[int, str], pieces: list[Any], results: pd.DataFrame) -> StudyFailed:
    groups: dict[tuple[str, str], list[Any]] = {}
    for number, failure in sorted(failures.items()):
        point, seed = pieces[number]
        groups.setdefault((_described(point.swept), failure), []).append(seed)
    lines = [f"{len(failures):,} of {len(pieces):,} pieces failed; the others are kept."]
    for (swept, failure), seeds in groups.items():
        numbered = [str(seed) for seed in seeds if seed is not None]
        which = [swept or "the one setting", *([f"seed {' '.join(numbered)}"] if numbered else [])]
        lines.append(f"  {', '.join(which)}: {failure}")
    error = StudyFailed("\n".join(lines))
    error.results = results
    return error
