"""What every application does: build a graph, compile it, run it, and time each stage on the host."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike, NDArray

import graphflow as gf
from graphflow.host.sizing import MOST_TILES, Build, Planned, advice, likely_target

#: How often a job that chooses its own chips is given more.
_MOST_GROWTHS = 5


@dataclass(frozen=True)
class Settings:
    """Where and how an application runs."""

    target: gf.Target = field(default_factory=gf.Target.mk2)
    threads: int | None = None
    mode: Literal["fast", "checked", "python"] = "fast"
    #: Told the stage in hand, and the fraction of it that is done if that is known.
    progress: Callable[[str, float | None], None] = lambda stage, fraction: None
    #: A file for the profile, which is written even if the job does not fit.
    profile: str | None = None
    #: Stops before anything is allocated or run, by raising `Estimated`.
    estimate: bool = False
    #: An mpi4py communicator, every rank of which must call the application alike.
    comm: Any = None
    #: Whether a remedy names a command's flags, and not Python.
    flags: bool = False
    #: The fewest that the job's sizes allow, if that is known. A remedy repeats it, so as to agree with a refusal.
    least_chips: int = 0
    #: As for `gf.Graph`.
    host_slack: float = 0.1

    @staticmethod
    def of(settings: Settings | None, host_slack: float | None) -> Settings:
        """From an application's arguments, of which `host_slack` wins if it is given."""
        settings = settings or Settings()
        return settings if host_slack is None else replace(settings, host_slack=host_slack)

    @property
    def ranks(self) -> gf.Ranks:
        return gf.Ranks.of(self.comm)


class Estimated(Exception):
    """Ends an application whose settings ask only for an estimate, because it has no results to return."""

    def __init__(self, profile: gf.Profile, seconds: dict[str, float], facts: dict[str, Any]) -> None:
        super().__init__(profile, seconds, facts)
        self.profile, self.seconds = profile, seconds
        #: What the application knows of the problem, for the command's report.
        self.facts = facts


class Job(NamedTuple):
    """What an application builds. The program named "main" is the one that is timed and profiled."""

    programs: Mapping[str, gf.Program]
    #: Tensors, or remote matrices. A value may be a function, which is called when the job is known to fit.
    inputs: Mapping[Any, ArrayLike | Callable[..., ArrayLike]]
    outputs: Mapping[str, Any]
    #: Whatever else the application wants back from its builder.
    notes: Any = None
    #: For an estimate: how often each program would run, and what else to report.
    runs: Mapping[str, int] = {"main": 1}
    facts: Mapping[str, Any] = {}
    #: If it does not fit: gives another way out that is known to work, as a sentence, or else nothing.
    way_out: Callable[[], str] = str
    #: If a planner can tell how full the tiles of another target would be.
    planned: Planned | None = None


class Outcome(NamedTuple):
    job: Job
    engine: gf.Engine
    outputs: dict[str, NDArray[Any]]
    profile: gf.Profile
    #: Host time to build, compile, write, run and read_back.
    seconds: dict[str, float]


class Stages:
    """Times the stages of a job on the host, and reports each as it starts."""

    def __init__(self, settings: Settings) -> None:
        self.seconds: dict[str, float] = {}
        self._progress = settings.progress

    def __call__(self, name: str) -> AbstractContextManager[None]:
        self._progress(name, None)
        return self.quietly(name)

    @contextmanager
    def quietly(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started


def start_job(
    build: Callable[[gf.Graph], Job], settings: Settings, stage: Stages, *, add_chips: bool = False
) -> tuple[Job, gf.Engine]:
    """Builds and compiles a job, and writes its inputs. With `add_chips`, a target that is too small grows."""
    target, first = settings.target, None
    if not settings.estimate and settings.ranks.size == 1 and settings.threads != 1:
        with stage.quietly("compile"):
            gf.Engine.prepare()
    for attempt in itertools.count():
        with stage("build"):
            graph = gf.Graph(target, settings.host_slack)
            job = build(graph)
        try:
            with stage("compile"):
                if settings.estimate:
                    profile = gf.estimate(graph, job.programs, runs=job.runs, comm=settings.comm)
                else:
                    engine = gf.Engine(graph, job.programs, settings.mode, settings.threads, comm=settings.comm)
            break
        except gf.TileMemoryError as error:
            settings.progress("size the target", None)
            # The host may not hold two builds at once.
            way_out, planned = job.way_out, job.planned
            del graph, job
            error.__traceback__, first = None, first or error
            likely = likely_target(error.profile, planned)
        if not add_chips or likely.chips == target.chips or attempt == _MOST_GROWTHS:
            likely = likely_target(first.profile, add_chips=False) if add_chips else likely
            raise advised(first, lambda graph: build(graph).programs, likely, settings, way_out) from None
        # A part that keeps to whole chips may gain nothing from just one more.
        chips = max(likely.chips, target.chips + 2**attempt)
        target = replace(target, chips=min(chips, MOST_TILES // target.tiles_per_chip))
    if settings.estimate:
        save_profile(profile, settings)
        raise Estimated(profile, stage.seconds | {"run": 0.0}, dict(job.facts))
    with stage("write"):
        for place, source in job.inputs.items():
            values = source() if callable(source) else source
            if isinstance(place, gf.Tensor):
                engine.write(place, values)
            else:
                place.write(engine, values)
    return job, engine


def advised(
    error: gf.TileMemoryError,
    build: Build,
    larger: gf.Target,
    settings: Settings,
    way_out: Callable[[], str] = str,
) -> gf.TileMemoryError:
    """The error with a remedy, for which the job is built on the `larger` target."""
    if not error.wants_remedy:
        return error
    how = error.profile, larger, settings.host_slack, settings.comm
    remedy = advice(build, *how, flags=settings.flags)
    if settings.target.chips < settings.least_chips <= larger.chips:
        remedy = f"Its data alone needs at least {settings.least_chips:,} chips. {remedy}"
    error = error.with_remedy(f"{remedy} {way_out()}".rstrip())
    save_profile(error.profile, settings)
    return error


@contextmanager
def run_job(build: Callable[[gf.Graph], Job], settings: Settings) -> Iterator[Outcome]:
    """Runs a job. Its engine stays open inside the `with` block."""
    stage = Stages(settings)
    job, engine = start_job(build, settings, stage)
    with engine:
        with stage("run"):
            engine.run("main", progress=lambda fraction: settings.progress("run", fraction))
        with stage("read_back"):
            outputs = {
                name: engine.read(x) if isinstance(x, gf.Tensor) else x.read(engine) for name, x in job.outputs.items()
            }
        profile = engine.profile()
        save_profile(profile, settings)
        yield Outcome(job, engine, outputs, profile, stage.seconds)


def save_profile(profile: gf.Profile, settings: Settings) -> None:
    if settings.profile is not None and settings.ranks.rank == 0:
        settings.progress("write the profile", None)
        profile.save(settings.profile)
