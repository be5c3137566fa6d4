"""A small table of customers, and the command run in this process."""

from pathlib import Path

import numpy as np
import pandas as pd

from gpuboost import GradientBoostingClassifier
from gpuboost.cli import main

QUICK = ["--n-estimators", "6", "--max-depth", "4", "--backend", "numpy"]


def customers(n_rows=80):
    rng, start = np.random.default_rng(0), pd.Timestamp("2023-01-01")
    table = pd.DataFrame(
        {
            "postcode": rng.choice(["01234", "10115", "00501"], n_rows),
            "country": rng.choice(["NA", "DE", "FR"], n_rows),
            "city": rng.choice(["Köln", "Paris, TX", "Oslo", None], n_rows),
            "joined": start + pd.to_timedelta(rng.integers(0, 400, n_rows), "D"),
            "seen": start + pd.to_timedelta(rng.integers(0, 10**7, n_rows), "s"),
            "spend": rng.normal(900, 900, n_rows).round(2),
            "visits": rng.integers(0, 3000, n_rows),
            "member": rng.random(n_rows) < 0.5,
        }
    )
    signal = table["spend"] + 900 * (table["country"] == "NA") + 900 * (table["postcode"] < "01")
    table["churned"] = np.where(signal + rng.normal(0, 300, n_rows) > 1500, "yes", "no")
    table.loc[[3, 17], "spend"] = np.nan
    table.loc[11, "joined"] = pd.NaT
    return table


def fitted_in_python(table, **more):
    model = GradientBoostingClassifier(n_estimators=6, max_depth=4, backend="numpy", **more)
    return model.fit(table.drop(columns="churned"), table["churned"])


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def succeed(capsys, *arguments):
    status = main(list(arguments))
    out, err = capsys.readouterr()
    assert (status, err) == (0, "")
    return out


def refuse(capsys, *arguments):
    """The one line of a mistake."""
    try:
        status = main(list(arguments))
    except SystemExit as exit:
        status = exit.code
    out, err = capsys.readouterr()
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    return err
