"""A run as a JSON file. A field that joins version 1 needs a default, so that every older file opens."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rawkern._compare.harness.results import BACKENDS, Failure, Result, Run

VERSION = 1
_LEAST_SECONDS, _MOST_SECONDS, _MOST_COUNT = 1e-15, 1e9, 2**80


def save(run: Run, path: Path) -> None:
    """The rename is atomic, so a process that is killed leaves the last whole file."""
    text = json.dumps({"version": VERSION, **_finite(dataclasses.asdict(run))}, indent=1) + "\n"
    if path.exists() and not path.is_file():  # such as /dev/stdout, which takes one document
        if not run.pending:
            path.write_text(text, "utf-8")
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.part")
    draft.write_text(text, "utf-8")
    draft.replace(target)


def _finite(value: Any) -> Any:
    """Spell a number so that JSON, which has no NaN, can hold it."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def load(paths: Sequence[Path]) -> Run:
    """The runs in these files as one. Where two have a workload, the later file's counts."""
    first, *others = map(_read, paths)
    for path, other in zip(paths[1:], others, strict=True):
        devices = first.environment["device"], other.environment["device"]
        if devices[0] != devices[1]:
            raise ValueError(f"{paths[0]} is from {devices[0]!r}, but {path} is from {devices[1]!r}")
        for name, value in other.environment.items():
            values = [*first.environment.get(name, value).split("; "), value]
            first.environment[name] = "; ".join(dict.fromkeys(values))
        known = {*first.pending, *(it.name for it in _outcomes(first))}
        first.pending += [name for name in other.pending if name not in known]
        first.l2_bytes = first.l2_bytes or other.l2_bytes
        for outcome in _outcomes(other):
            first.add(outcome)
    return first


def _outcomes(run: Run) -> list[Result | Failure]:
    return [*run.results, *run.failures]


def _read(path: Path) -> Run:
    try:
        return _parse(json.loads(path.read_bytes()))
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: it is not JSON, or is cut short ({error})") from None
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _parse(document: Any) -> Run:
    import pydantic

    if not isinstance(document, dict) or "version" not in document:
        raise ValueError("it has no version, so it is not from `rawkern compare --json`")
    if document["version"] != VERSION:
        raise ValueError(f"its version is {document['version']!r}, and this rawkern reads version {VERSION}")
    try:
        run = pydantic.TypeAdapter(Run).validate_json(json.dumps(document), strict=True)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"at {'.'.join(map(str, fault['loc']))!r}: {fault['msg']}") from None
    if "device" not in run.environment:
        raise ValueError("its environment names no device")
    for result in run.results:
        _check(result)
    return run


def _check(result: Result) -> None:
    """Check the rules of a saved run that its types do not state."""
    if sorted(result.twins) != sorted(BACKENDS):
        raise ValueError(f"{result.name!r} must have the twins {' and '.join(BACKENDS)}")
    times = [result.ceiling_seconds, *result.peers.values()]
    counts = [result.tolerance, result.nbytes, result.flops]
    for twin in result.twins.values():
        times += [twin.seconds, twin.launch_seconds, twin.compile_seconds]
        counts += [twin.registers, twin.shared_bytes]
    for seconds in times:
        if seconds is not None and not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
            raise ValueError(f"{result.name!r} has an impossible time, {seconds}")
    for count in counts:
        if not 0 <= count <= _MOST_COUNT:
            raise ValueError(f"{result.name!r} has an impossible size or tolerance, {count}")
