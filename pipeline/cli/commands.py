"""The `hiddenprobe` command. A user's mistake exits 2, and a failed stage exits 1."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from hiddenprobe import __version__
from hiddenprobe.core.errors import InputError, RunError, as_text
from hiddenprobe.core.paths import SCHEMES, printable
from hiddenprobe.reports import command_line

# Commands import what they need, so that --help loads next to nothing.
app = typer.Typer(
    help="Predict properties of neural networks from their hidden responses to shared probes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ExperimentName = Annotated[str, typer.Argument(metavar="EXPERIMENT", help="A packaged name, or a YAML file.")]
Root = Annotated[
    str, typer.Option(metavar="DIR|URI", envvar="HIDDENPROBE_ROOT", help="Where artifacts are kept.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
ArchitectureSettings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Give an architecture setting.")
]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster.")]
Factory = Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="Makes your own model.")]


def _parsed(overrides: list[str] | None) -> dict[str, Any]:
    from pipeline.config.yaml_config import parse_override

    return dict(map(parse_override, overrides or ()))


def _read_mlflow(experiment: str, place: Any) -> None:
    from pipeline.tracking.mlflow_sources import fill_outline

    fill_outline(experiment, place)


SCHEMES["mlflow"] = _read_mlflow


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hiddenprobe {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


@app.command("inspect")
def inspect_runs(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Folders of runs or of checkpoints.")],
    overrides: ArchitectureSettings = None,
    factory: Factory = None,
    output: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Write a .csv or .parquet row for each checkpoint.")
    ] = None,
) -> None:
    """Show a folder's runs, checkpoints and metrics, what is still needed, and an experiment to start from.

    All that it prints is that experiment's YAML, so it can be saved with `> mine.yaml`.
    """
    from pipeline.cli.inspect import run_inspect

    run_inspect(paths, _parsed(overrides) | ({"factory": factory} if factory else {}), output)


@app.command()
def run(
    experiment: ExperimentName,
    root: Root = "runs",
    overrides: Overrides = None,
    only: Annotated[str | None, typer.Option(metavar="STAGE", help="Run this stage alone.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="STAGE", help="Begin at this stage.")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Redo the selected stages even if they are done.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the inputs, and say what would run.")
    ] = False,
    address: Address = None,
    executor: Annotated[
        str, typer.Option(metavar="ray|inline", help="Run on Ray, or in this process with the same results.")
    ] = "ray",
) -> None:
    """Do what is missing or stale in an experiment.

    The stages, in order: fetch, ingest, build, pad, probes, trace, compare, rank, sweep, train, external,
    transfer, explain, report. An experiment has only those that it needs.
    """
    from pipeline.cli.run import run_experiment
    from pipeline.cluster.executors import ExecutorChoice
    from pipeline.config.experiment import load
    from pipeline.store.index import ArtifactIndex
    from pipeline.store.roots import open_root
    from pipeline.store.selection import StageRange

    stages, executor_choice = StageRange(only, start, until), ExecutorChoice(executor, address)
    config = load(experiment, overrides or (), (only, start, until))
    run_experiment(
        config,
        ArtifactIndex(open_root(root), config.name, config.file),
        stages,
        executor_choice,
        force,
        dry_run,
    )


@app.command()
def status(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EXPERIMENT]", help="A packaged name, or a YAML file.")
    ] = None,
    root: Root = "runs",
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the state of each of an experiment's artifacts. With no experiment, list those under the root."""
    from pipeline.cli import status as views
    from pipeline.config.experiment import load
    from pipeline.planning.plan import make_plan
    from pipeline.store.index import ArtifactIndex
    from pipeline.store.roots import open_root
    from pipeline.terminal import Terminal

    if experiment is None:
        if overrides:
            raise InputError("--set needs an experiment.")
        states, show = views.experiments_under(open_root(root)), views.show_experiments
    else:
        config = load(experiment, overrides or ())
        index = ArtifactIndex(open_root(root), config.name, config.file)
        states, show = views.status_of(make_plan(config, index.zoo_nodes()), index), views.show_status
    if as_json:
        print(json.dumps(states, indent=1))
    else:
        show(Terminal(), states)


@app.command()
def predict(
    predictor: Annotated[
        str, typer.Argument(metavar="PREDICTOR...", help="A predictor's folder. Several are averaged.")
    ],
    paths: Annotated[
        list[str],
        typer.Argument(metavar="CHECKPOINT_OR_FOLDER...", help="Checkpoints, or a zoo table's folder."),
    ],
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Write a .csv or .parquet file.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the output even if it is not a table of scores.")
    ] = False,
    factory: Factory = None,
    method: Annotated[str | None, typer.Option(metavar="MODULE:CLASS", help="Your own method.")] = None,
    overrides: ArchitectureSettings = None,
    settings: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Architecture settings for each file, by column.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Also write each embedding.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also give the effect of each layer and each probe.")
    ] = False,
    distributed: Annotated[bool, typer.Option("--distributed", help="Score on Ray, into Parquet.")] = False,
    address: Address = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="cpu|cuda", help="Where to score. The default is a GPU if there is one."),
    ] = None,
) -> None:
    """Score checkpoints with a saved predictor."""
    from pipeline.cli.predict import PredictArguments, run_predict

    run_predict(
        PredictArguments(
            predictor,
            paths,
            output,
            overwrite,
            factory,
            method,
            _parsed(overrides),
            settings,
            embeddings,
            distributed,
            address,
            device,
            explain,
        )
    )


@app.command()
def compare(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Checkpoints, folders of them, or a zoo table's folder."),
    ],
    parents: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Candidates for their parents. It can be repeated."),
    ] = None,
    overrides: ArchitectureSettings = None,
    factory: Factory = None,
    probes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A .npy array, a .txt of prompts, a folder of images, or a count. With 0, only weights "
            "are compared.",
        ),
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="Write the tables and a report.")] = None,
    distributed: Annotated[bool, typer.Option("--distributed", help="Run the networks on Ray.")] = False,
) -> None:
    """Find what is alike among checkpoints, what is odd, and how they are related. No labels are needed."""
    from pipeline.cli.compare import run_compare

    settings = _parsed(overrides) | ({"factory": factory} if factory else {})
    run_compare(paths, parents or (), settings, probes, output, distributed)


@app.command()
def rank(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Checkpoints, or folders of them.")],
    probes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Real inputs: a .npy array, a .txt, or a folder of images."),
    ] = None,
    probe_labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Their class numbers or values, as a table or a .npy.")
    ] = None,
    scores: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Known results, beside a column 'file'.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="METRIC", help="Their column, or else a metric in the runs' logs.")
    ] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="The scores are a loss.")
    ] = False,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="Write the table and a report.")] = None,
    overrides: ArchitectureSettings = None,
    factory: Factory = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="cpu|cuda", help="Where to run. The default is a GPU if there is one."),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="classification|regression", help="What the outputs are, if no labels say."),
    ] = None,
) -> None:
    """Find the best checkpoints, from a few real inputs, their labels, or a few known scores."""
    from pipeline.cli.rank import run_rank

    settings = _parsed(overrides) | ({"factory": factory} if factory else {})
    run_rank(paths, settings, probes, probe_labels, scores, target, lower_is_better, task, device, output)


@app.command()
def recover(
    path: Annotated[
        str | None,
        typer.Argument(
            metavar="CHECKPOINT_OR_ZOO", help="A checkpoint, a folder of them, or a zoo table's folder."
        ),
    ] = None,
    overrides: ArchitectureSettings = None,
    probes: Annotated[int | None, typer.Option(min=1, max=65_536, help="Use exactly this many.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="Recover this many of a zoo's networks.")] = 3,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Draws the probes.")] = 0,
    epsilon: Annotated[float, typer.Option(help="Theorem 11's fraction of inputs that may disagree.")] = 0.01,
    delta: Annotated[float, typer.Option(help="Theorem 11's chance of failing.")] = 0.01,
    figures: Annotated[
        str | None, typer.Option(metavar="DIR", help="Instead, redraw the paper's Figures 4 to 6 on Ray.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="For the figures.")] = 5,
    address: Address = None,
) -> None:
    """Say how many probes identify a network, and recover it from its traces."""
    if (path is None) == (figures is None):
        raise InputError("give a checkpoint or a zoo, or else --figures DIR.")
    from pipeline.cli import recover as command

    if figures is not None:
        command.redraw(figures, seeds, address)
    elif path is not None:
        command.recover(path, _parsed(overrides), probes, limit, seed, epsilon, delta)


@app.command()
def gc(
    root: Root = "runs", delete: Annotated[bool, typer.Option("--delete", help="Delete them.")] = False
) -> None:
    """List the abandoned attempts under a root."""
    from pipeline.cli import views
    from pipeline.store import gc
    from pipeline.store.roots import open_root
    from pipeline.terminal import Terminal

    views.show_abandoned(Terminal(), gc.collect(open_root(root), delete), delete)


@app.command()
def doctor() -> None:
    """Show this machine's versions and GPUs, and check the GPU's fast path against the plain one."""
    from pipeline.cli.doctor import run_doctor

    run_doctor()


@app.command("list")
def list_catalog(
    text: Annotated[
        str, typer.Argument(metavar="[FILTER]", help="experiments, zoos, methods, or any text to look for.")
    ] = "",
) -> None:
    """List the packaged experiments, the zoos and the methods."""
    from pipeline.cli.catalog import show_catalog
    from pipeline.terminal import Terminal

    show_catalog(Terminal(), text)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with command_line.typed(sys.argv[1:] if arguments is None else arguments):
            app(arguments, prog_name="hiddenprobe")
    except (InputError, RunError, OSError) as error:
        print(f"error: {as_text(printable(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
