"""What every command does around its job: check the options, time the reading, and report the costs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import click

import graphflow as gf
from graphflow.apps.cli import mpi, terminal
from graphflow.apps.cli.paths import check_paths, write_all
from graphflow.apps.cli.trials import Trial

if TYPE_CHECKING:
    from graphflow.apps.jobs.demands import Demand, MatrixSize
    from graphflow.apps.jobs.job import Estimated, Settings, Stages

T = TypeVar("T")
_NEED_A_RUN = "verify", "output", "save"
#: A file with no more values than this is read before its job is judged, since its entries give a better figure.
_QUICKLY_READ = 500_000
_STAGES = "read", "build", "compile", "run"


class Costs(Protocol):
    """What the result of every application has."""

    @property
    def profile(self) -> gf.Profile: ...
    @property
    def seconds(self) -> Mapping[str, float]: ...
    @property
    def threads(self) -> int: ...


class PlainCosts(NamedTuple):
    profile: gf.Profile
    seconds: Mapping[str, float]
    threads: int


@dataclass
class Run:
    settings: Settings
    as_json: bool
    #: Times what the command does itself, which is added to the application's stages of the same names.
    stage: Stages
    #: The JSON keys that describe the problem. An estimate has them too.
    facts: dict[str, Any]
    #: The file of --profile. The command writes it, after its results, and not the application.
    profile_file: str | None
    #: The most memory that the ranks could get between them.
    host_bytes: float
    #: The first lines of the text report.
    heading: list[str] = field(default_factory=list)
    #: Its part in a sweep.
    trial: Trial | None = None
    _warned: bool = False

    def once(self, read: Callable[..., T], *names: Any) -> T:
        """What `read(*names)` gives. In a sweep only the first call reads, since the file may be long or a pipe."""
        return self.trial.once((read, *names), lambda: read(*names)) if self.trial else read(*names)

    def admit(self, demand: Demand, *, add_chips: bool = False, way_out: Callable[[], str] = str) -> None:
        """Refuses a job whose sizes prove that the target or the host cannot hold it. It changes `settings`."""
        from graphflow.apps.cli.admission import check_demand, gigabytes

        target, profile = self.settings.target, bool(self.profile_file or os.environ.get("GRAPHFLOW_PROFILE"))
        how: dict[str, Any] = {"estimate": self.settings.estimate, "add_chips": add_chips, "way_out": way_out}
        check = partial(check_demand, demand, host_bytes=self.host_bytes, profile=profile, **how)
        needed = self.trial.admit(lambda each: check(target=each, way_out=None)) if self.trial else check(target=target)
        if needed > self.host_bytes / 2 and self.settings.ranks.rank == 0 and not self._warned:
            self._warned = True
            self.settings.progress("", None)
            terminal.warn(
                f"This takes at least {gigabytes(needed)} of the host's {gigabytes(self.host_bytes)}, and may run out."
            )
        self.settings = replace(self.settings, least_chips=demand.chips(target))

    def read_matrix(
        self, source: str, demand: Callable[[MatrixSize], Demand], *, by_rows: bool = False, as_graph: bool = False
    ) -> Any:
        """Rank 0 reads it. With `by_rows`, a generated one stays a row source, and the others get None for a file's.

        The job is admitted as soon as the size is known, and so before a matrix is generated.
        """
        from graphflow.apps.files.errors import counted
        from graphflow.apps.files.reading import generator_named, read_sized
        from graphflow.apps.jobs.demands import MatrixSize

        def admit(size: MatrixSize, to_read: int = 0) -> None:
            # A graph that is not square has another error coming.
            if size.rows == size.cols or not as_graph:
                wanted = demand(size)
                self.admit(wanted._replace(to_build=max(wanted.to_build, to_read)))

        def on_size(rows: int, cols: int, listed: int) -> None:
            # The entries that a file lists may be duplicates, so they prove nothing of the tiles until they are read.
            if listed > _QUICKLY_READ:
                admit(MatrixSize(rows, cols), 16 * listed)

        def read() -> Any:
            matrix = (self.trial.read_sized if self.trial else read_sized)(source, as_graph, on_size)
            if generator is None:
                admit(MatrixSize.of(matrix))
            return matrix

        ranks = self.settings.ranks
        with self.stage("read"):
            if (generator := ranks.from_first(lambda: generator_named(source))) is not None:
                admit(MatrixSize.of(generator))
            matrix: Any = generator if by_rows else ranks.from_first(read)
            with ranks.together():
                if matrix is None and ranks.rank == 0:
                    matrix = read()
        if matrix is not None:
            rows, cols, nnz = *map(int, matrix.shape), int(matrix.nnz)
            self.facts = {"matrix": {"rows": rows, "cols": cols, "nnz": nnz}} | self.facts
            self.heading.append(f"{source}: {rows:,} x {cols:,}, {counted(nnz, 'entry', 'entries')}")
        return matrix

    def write(self, profile: gf.Profile, files: Mapping[str | None, Callable[[str], object]] | None = None) -> None:
        """Writes the command's own files, as `write_all` does, and then the profile."""
        write_all({**(files or {}), self.profile_file: profile.save})

    def write_after_failure(self, profile: gf.Profile) -> None:
        """A full disk must not hide why the job failed."""
        from graphflow.apps.files import InputError

        try:
            if self.settings.ranks.rank == 0:
                self.write(profile)
        except InputError as error:
            terminal.warn(str(error))

    def check_verified(self, profile: gf.Profile, mismatch: str | None, peer: str) -> None:
        if mismatch:
            self.write_after_failure(profile)
            raise click.ClickException(f"The result does not match {peer}: {mismatch}. Please report this as a bug.")

    def report(self, costs: Costs, keys: Mapping[str, Any], lines: Sequence[str]) -> None:
        """Prints the command's own results, as `keys` or as `lines`, and then the costs."""
        from graphflow.apps.files.errors import counted

        if self.as_json:
            terminal.print_json(self.facts | dict(keys) | self.cost_keys(costs))
            return
        times = ", ".join(f"{stage} {seconds:.3g} s" for stage, seconds in self._seconds(costs.seconds).items())
        measured = f"Measured on this host, with {counted(costs.threads, 'thread')}: {times}"
        terminal.show("\n".join([*self.heading, *lines, measured, costs.profile.summary()]))

    def cost_keys(self, costs: Costs) -> dict[str, Any]:
        return {"threads": costs.threads, "seconds": self._seconds(costs.seconds), "model": modelled(costs.profile)}

    def report_estimate(self, estimated: Estimated) -> None:
        profile, facts = estimated.profile, self.facts | estimated.facts
        if self.as_json:
            costs = {"seconds": self._seconds(estimated.seconds), "model": modelled(profile)}
            terminal.print_json(facts | costs | {"estimate": True, "assumptions": profile.assumptions})
        else:
            named = [f"{key}: {value}" for key, value in facts.items() if isinstance(value, str)]
            terminal.show("\n".join([*self.heading, *named, profile.summary()]))

    def _seconds(self, seconds: Mapping[str, float]) -> dict[str, float]:
        return {name: self.stage.seconds.get(name, 0.0) + seconds.get(name, 0.0) for name in _STAGES}


@contextmanager
def running(job: Mapping[str, Any], **facts: Any) -> Iterator[Run]:
    """The run that `options.job` asks for. Progress is shown inside the `with` block, and an estimate ends there.

    So does every MPI rank but the first, which alone reports and writes files.
    """
    from graphflow.apps.jobs.host_memory import host_bytes
    from graphflow.apps.jobs.job import Estimated, Settings, Stages

    context, ranks = click.get_current_context(), mpi.ranks()
    if job["estimate"] and (needless := [name for name in _NEED_A_RUN if context.params.get(name)]):
        raise click.UsageError(f"--estimate runs nothing, so it cannot be used with --{needless[0]}.")
    if trial := Trial.current():
        # The sweep has checked the options and made the target, and takes the estimate or the error as it is raised.
        settings = Settings(trial.targets[0], progress=trial.progress, estimate=True, flags=True)
        settings = replace(settings, host_slack=job["host_slack"])
        yield Run(settings, True, Stages(settings), facts, None, host_bytes(ranks), trial=trial)
        return
    check_paths()
    mpi.warn_of_copies()
    target = gf.Target.load(job["target"]).replace(**target_changes(job))
    try:
        with terminal.progress_bar(shown=ranks.rank == 0) as progress:
            settings = Settings(
                target, job["threads"], progress=progress, estimate=job["estimate"], comm=ranks, flags=True
            )
            settings = replace(settings, host_slack=job["host_slack"])
            yield (run := Run(settings, job["as_json"], Stages(settings), facts, job["profile"], host_bytes(ranks)))
    except gf.TileMemoryError as error:
        run.write_after_failure(error.profile)
        raise
    except Estimated as estimated:
        if ranks.rank == 0:
            run.write(estimated.profile)
            run.report_estimate(estimated)
        context.exit()
    if ranks.rank:
        context.exit()


def target_changes(job: Mapping[str, Any]) -> dict[str, int]:
    """The fields of the target that the options set."""
    changes = {"tiles_per_chip": job["tiles"], "chips": job["chips"], "bytes_per_tile": job["bytes_per_tile"]}
    return {name: value for name, value in changes.items() if value is not None}


def modelled(profile: gf.Profile) -> dict[str, Any]:
    """The JSON key `model`."""
    dram = {"dram_bytes": profile.dram_bytes, "dram_utilisation": profile.dram_utilisation}
    return {
        "target": profile.target.name,
        "chips": profile.target.chips,
        "tiles": profile.target.num_tiles,
        "cycles": profile.cycles.total,
        "seconds": profile.seconds,
        "exchanged_bytes": profile.exchanged_bytes,
        "max_tile_bytes": int(profile.memory_per_tile.max()),
        "host_io_seconds": profile.host_io.seconds,
        **(dram if profile.target.dram_channels else {}),
        "flops": profile.flops,
        "all_flops": profile.all_flops,
        "flops_per_second": profile.flops_per_second,
        "peak_flops_per_second": profile.peak_flops_per_second,
        "caveats": profile.caveats,
    }
