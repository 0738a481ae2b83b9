"""The commands. Nothing heavy is imported until one runs, so that `--help` is quick."""

__lazy_modules__ = [
    "importlib.metadata",
    "pmclick.api.loading",
    "pmclick.cli.demo",
    "pmclick.cli.models",
    "pmclick.cli.reading",
    "pmclick.cli.tables",
    "pmclick.evaluation.compare",
    "pmclick.program.runtime",
    "pmclick.report",
    "pmclick.report.study",
    "pmclick.storage",
]

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pmclick.api.loading import load_with_reading
from pmclick.cli.demo import run_demo
from pmclick.cli.flags import LogFlags, with_log_flags
from pmclick.cli.messages import say, with_flags
from pmclick.cli.models import fit_each, named_models
from pmclick.cli.outputs import check_output, table_format
from pmclick.cli.reading import read, read_as_fitted, reusable
from pmclick.cli.tables import joined, print_table, write_table
from pmclick.evaluation.compare import compare as compare_fits
from pmclick.program.runtime import compile_cache
from pmclick.report import write_report
from pmclick.report.study import default_models
from pmclick.storage import save

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Log = Annotated[str, Argument(metavar="LOG", help="A file, a folder or a quoted glob.")]
Method = Annotated[Literal["svi", "map", "mcmc"], Option(help="How to infer.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Models = Annotated[list[str] | None, Option(metavar="NAME", help="A model to fit. Repeatable.")]
Features = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that shifts relevance. Repeatable.")
]
Groups = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column whose labels each get a position curve. Repeatable."),
]
Table = Annotated[
    Path | None, Option("--output", "-o", help="A .csv, .tsv, .jsonl or .parquet file to write.")
]

_ROWS_SHOWN = 20


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pmclick {version('pmclick')}")
        raise typer.Exit


@app.callback()
def pmclick(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Bayesian click models for search and ads."""


@app.command()
def demo() -> None:
    """Fit a few models to a simulated ad log, and show what they give."""
    run_demo()


@app.command()
@with_log_flags
def fit(
    flags: LogFlags,
    log: Log,
    output: Annotated[Path, Option("--output", "-o", help="The file to save, such as fit.nc.")],
    model: Annotated[str, Option(metavar="NAME", help="Such as pbm, ubm, dbn, cmma.")] = "unified",
    method: Method = "svi",
    feature: Features = None,
    examination_by: Groups = None,
    half_life: Annotated[
        str | None, Option(metavar="AGE", help="The age at which a row counts half, such as 7D.")
    ] = None,
    slim: Annotated[bool, Option("--slim", help="Leave out training counts and user ids.")] = False,
    seed: Seed = 0,
    chains: Annotated[int | None, Option(help="For MCMC.")] = None,
    warmup: Annotated[int | None, Option(help="For MCMC, in each chain.")] = None,
    draws: Annotated[int | None, Option(help="For MCMC, in each chain.")] = None,
) -> None:
    """Fit a model to a log, save it, and print its position bias."""
    check_output(output, log, flags.events)
    models = named_models([model], feature, examination_by)
    settings = {"chains": chains, "warmup": warmup, "draws": draws, "half_life": _age(half_life)}
    [fitted] = fit_each(models, read(log, flags), method=method, seed=seed, **settings).values()
    with compile_cache():
        save(output, fitted.name, fitted.posterior, slim=slim, reading=reusable(flags))
    say(f"Saved {output}")
    examination = fitted.examination()
    print(f"{fitted!r}\n\nExamination relative to the top position, with 90% intervals:")
    print_table(examination, _ROWS_SHOWN)
    for problem in fitted.diagnose().problems:
        say(f"warning: {with_flags(problem)}")


def _age(text: str | None) -> float | str | None:
    return float(text) if text and text.replace(".", "", 1).isdecimal() else text


@app.command()
@with_log_flags
def predict(
    flags: LogFlags,
    fit: Annotated[Path, Argument(metavar="FIT", help="A saved fit.")],
    log: Log,
    output: Table = None,
    prob: Annotated[float, Option(help="The probability that the interval holds.")] = 0.9,
    conditional: Annotated[
        bool, Option("--conditional", help="Use the clicks above each row.")
    ] = False,
) -> None:
    """Write the log's columns with ctr, sd, lower and upper, as CSV by default."""
    has_types = table_format(output)[0] in ("parquet", "jsonl")
    check_output(output, fit, log, flags.events)
    fitted, reading = load_with_reading(fit)
    rows = read_as_fitted(log, flags, reading, clicks=conditional)
    source = rows.source if has_types else rows.as_typed()
    write_table(joined(source, fitted.predict(rows, prob, conditional)), output)


@app.command()
@with_log_flags
def compare(
    flags: LogFlags,
    log: Log,
    model: Models = None,
    fit: Annotated[
        list[Path] | None, Option(help="A saved fit to score on the whole log. Repeatable.")
    ] = None,
    test_fraction: Annotated[float, Option(help="The share of latest pages held out.")] = 0.2,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare within a column, or query_frequency.")
    ] = None,
    conditional: Annotated[
        bool, Option("--conditional", help="Rank by the likelihood given the clicks above.")
    ] = False,
    output: Table = None,
    method: Method = "svi",
    feature: Features = None,
    examination_by: Groups = None,
    seed: Seed = 0,
) -> None:
    """Fit models to a log's earlier pages, and rank them on the later ones."""
    table_format(output)
    check_output(output, log, flags.events, *(fit or ()))
    if not 0 < test_fraction < 1:
        raise typer.BadParameter("it is between 0 and 1.", param_hint="--test-fraction")
    if fit and (model or feature or examination_by):
        raise typer.BadParameter(
            "saved fits are scored as they are. Leave out --model, --feature and --examination-by.",
            param_hint="--fit",
        )
    if fit:
        loaded = {str(path): load_with_reading(path) for path in fit}
        fits = {name: fitted for name, (fitted, _) in loaded.items()}
        test = read_as_fitted(log, flags, loaded[str(fit[0])][1], clicks=True)
    else:
        models = named_models(model or [], feature, examination_by)
        train, test = read(log, flags).split(test_fraction)
        if by not in (None, "query_frequency", "rho"):
            test.require(by, "it is named in by")
        order = "time" if "time" in test.mapping else "the order of the file"
        say(f"Testing on the last {len(test):,} rows, by {order}")
        models = models or named_models(default_models(train.sample), feature, examination_by)
        fits = fit_each(models, train, method=method, seed=seed)
    table = compare_fits(fits, test, by, conditional=conditional).reset_index()
    if output:
        write_table(table, output)
    else:
        print_table(table)


@app.command()
@with_log_flags
def report(
    flags: LogFlags,
    log: Log,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path(
        "report.html"
    ),
    model: Models = None,
) -> None:
    """Write an HTML report on a log, which opens offline."""
    check_output(output, log, flags.events)
    models = named_models(model or [])
    write_report(read(log, flags), output, models or None)
    say(f"Wrote {output}")
