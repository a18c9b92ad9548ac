"""The `evaluate` command, which scores recommenders offline on a log."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import footfall
from footfall.cli.display import print_rows, show_progress
from footfall.cli.log_options import LOG_ARGUMENT_HELP, add_log_options
from footfall.core.errors import InputError

# A mapping from table header to result column. "happy" is the hit rate; docs/evaluation.md defines all metrics.
_METRIC_BY_HEADER = {
    "prec.": "precision",
    "recall": "recall",
    "F1": "f1",
    "MRR": "mrr",
    "NDCG": "ndcg",
    "DCG": "dcg",
    "happy": "happy",
    "IoU": "iou",
    "NAP": "nap",
}


@add_log_options
def evaluate(
    log: Annotated[str, Argument(help=LOG_ARGUMENT_HELP)],
    recommenders: Annotated[
        str,
        Option(
            metavar="A,B,...",
            help="The recommenders: names, file.py:Class, or arms in {braces} as in a scenario.",
        ),
    ],
    k: Annotated[str, Option("--k", "-k", metavar="N,...", help="The slate lengths.")] = "10",
    cut: Annotated[
        str | None,
        Option(
            metavar="DATE",
            help="The first day of the test period.",
            show_default="start of the log's last sixth",
        ),
    ] = None,
    days: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Score against all purchases in the first N days of the test period.",
            show_default="first basket",
        ),
    ] = None,
    new: Annotated[bool, Option("--new", help="Score only items that are new to the user.")] = False,
    pretrain: Annotated[
        str | None,
        Option(metavar="WORLD", help="Also score each recommender after pretraining in this world."),
    ] = None,
    shoppers: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The number of shoppers to simulate for pretraining.",
            show_default="the world's user count",
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed for training and simulation.")] = 1,
    out: Annotated[Path | None, Option(metavar="FILE", help="The .csv or .parquet file to write.")] = None,
    **options: Any,
) -> None:
    """Score recommenders on a log that is split by time."""
    from ruamel.yaml import YAML, YAMLError

    try:
        slate_lengths = [int(length) for length in k.split(",")]
    except ValueError:
        raise InputError(f"--k must be comma-separated integers such as 5,10, got '{k}'.") from None
    try:
        arms = YAML(typ="safe", pure=True).load(f"[{recommenders}]") if "{" in recommenders else recommenders
    except YAMLError, RecursionError:
        example = "'popular,{name: wide, kind: als, params: {factors: 64}}'"
        raise InputError(f"--recommenders is not valid YAML. Use the form {example}.") from None
    options |= {
        "cut": cut,
        "days": days,
        "new": new,
        "pretrain": pretrain,
        "shoppers": shoppers,
        "seed": seed,
    }
    with show_progress("Checking the recommenders") as report_progress:
        table = footfall.evaluate(log, arms, out, k=slate_lengths, progress=report_progress, **options)

    rows = table.to_dict("records")
    for row in rows:
        row["name"] = f"{row['recommender']}{' pretrained' * row.get('pretrained', False)}"
    for length in dict.fromkeys(slate_lengths):
        table_rows = [
            [row["name"], *(f"{row[metric]:.3f}" for metric in _METRIC_BY_HEADER.values())]
            for row in rows
            if row["k"] == length
        ]
        print_rows(table_rows, f"k = {length}", *_METRIC_BY_HEADER)
    target_description = f"their purchases in the {days} days" if days else "their first basket"
    print(
        f"Means over {rows[0]['users']:,} users, scored against {target_description} from {table.attrs['cut']}."
    )
    print(
        f"The 95% confidence intervals of recall are within ±{(table['recall_high'] - table['recall']).max():.3f}."
    )
    for row in rows:
        if row.get("pretrained"):
            gain_text = "{gain:+.4f} ({gain_low:+.4f} to {gain_high:+.4f})".format(**row)
            print(f"Pretraining changes recall@{row['k']} of {row['recommender']} by {gain_text}.")
        for column, description in (("empty", "empty"), ("fallback", "fallback slates")):
            if row[column]:
                print(
                    f"{row[column]:.1%} of the slates of {row['name']} are {description} at k = {row['k']}."
                )
