"""A job file. docs/nightly.md lists its keys."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from autotune.backends import farm_settings
from autotune.compiler.errors import Error, InvalidValueError, require, unknown
from autotune.db.records import CacheState
from autotune.measure.devices import check_target
from autotune.measure.farm.settings import FarmSettings
from autotune.search import check_search
from autotune.tuner.budget import seconds_of

MAX_BYTES = 16 << 20


def _beside_job(path: Path, info: ValidationInfo) -> Path:
    assert info.context
    whole = Path(info.context["folder"], os.path.expanduser(path))
    try:
        whole.resolve().exists()
    except (OSError, RuntimeError) as error:  # too long a name, or a circle of links
        raise ValueError(f"it cannot be a file's name: {error}.") from None
    return whole


def _target(text: str) -> str:
    check_target(text)
    return text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _bare(key: str) -> BeforeValidator:
    """Accept a plain string in place of a table, as the value of `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Place = Annotated[Path, Field(strict=False), AfterValidator(_beside_job)]
Seconds = Annotated[float, BeforeValidator(seconds_of)]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        table = {name.lower(): value for name, value in given.items()}
        for name in given:
            if name.lower() not in cls.model_fields:
                misplaced = cls is not Job and name.lower() in Job.model_fields
                hint = " It belongs above the file's first [table]." if misplaced else ""
                raise ValueError(f"{unknown('key', name, cls.model_fields)}.{hint}")
        if len(table) < len(given):
            raise ValueError("a key is given twice, in different letter cases.")
        return table


class Listed(_Table):
    workload: str
    weight: Annotated[float, Field(gt=0, le=1e18)] = 1.0


class ListedModel(_Table):
    model: Place
    weight: Annotated[float, Field(gt=0, le=1e18)] = 1.0
    shapes: dict[str, int | str | list[int | str]] = {}


class Farm(_Table):
    scheduler: str | None = None
    local_workers: int | None = None
    tls_ca: Place | None = None
    tls_cert: Place | None = None
    tls_key: Place | None = None
    wait: Seconds = FarmSettings.wait
    allow_user_code: bool = False

    @property
    def settings(self) -> FarmSettings:
        return farm_settings(dict(self))


class Job(_Table):
    name: Annotated[str, Field(min_length=1)]
    db: Place
    workloads: Annotated[list[Annotated[Listed, _bare("workload")]], BeforeValidator(_listed)] = []
    models: Annotated[list[Annotated[ListedModel, _bare("model")]], BeforeValidator(_listed)] = []
    modules: Annotated[list[Place], BeforeValidator(_listed)] = []
    misses: Annotated[
        list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], BeforeValidator(_listed)
    ] = []
    targets: Annotated[
        list[Annotated[str, AfterValidator(_target)]], BeforeValidator(_listed), Field(min_length=1)
    ] = ["cpu"]
    trials_per_night: Annotated[int, Field(ge=0)] = 64
    time_limit: Seconds | None = None
    log: Place | None = None
    report: Place | None = None
    summary: Place | None = None
    prune_after_days: Annotated[float, Field(ge=0, le=36_500)] | None = None
    cache: Annotated[CacheState, Lower] | None = None
    strategy: Annotated[str, Lower] = "default"
    seed: int = 0
    farm: Farm | None = None


def read_job(path: Path) -> Job:
    """Read and check a job file. One error names all of its faults."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a job file has at most {MAX_BYTES >> 20} MiB")
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path} is not TOML in UTF-8: {error}.") from None
    named = given if "name" in map(str.lower, given) else {"name": path.stem} | given
    try:
        job = Job.model_validate(named, context={"folder": path.absolute().parent})
        _check_together(job, path)
    except ValidationError as error:
        raise faulty(path, [*map(_fault, error.errors())]) from None
    except Error as error:
        raise faulty(path, [str(error)]) from None
    return job


def faulty(path: Path, faults: list[str]) -> Error:
    return InvalidValueError(f"{path}:" + ("\n  " if faults[1:] else " ") + "\n  ".join(faults))


def _fault(error: Any) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    message = error["msg"].removeprefix("Value error, ")
    message = "it is required." if error["type"] == "missing" else message[0].lower() + message[1:]
    return f"{place.lstrip('.')}: {message}" if place else str(message)


def _check_together(job: Job, path: Path) -> None:
    check_search(job.strategy, job.seed)
    if job.farm:
        _ = job.farm.settings
    if job.report:
        require("report", "jinja2", "matplotlib")
    written = {
        name: own for name in ("db", "log", "report", "summary") if (own := getattr(job, name))
    }
    for name, own in written.items():
        if own.is_dir() or not own.parent.is_dir():
            raise InvalidValueError(f"{name}: {own} is not a file in a folder that exists.")
    read = (path, *job.modules, *{each.model for each in job.models})
    files = [each.resolve() for each in (*read, *written.values())]
    for name, own in written.items():
        if files.count(own.resolve()) > 1:
            raise InvalidValueError(
                f"{name}: writing {own} would replace another of the job's files."
            )
