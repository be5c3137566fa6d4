"""The manual's examples run, page by page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_examples(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    names = {"__name__": "example"}
    exec("\n".join(blocks), names)
    return names


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *map(
            "docs/{}.md".format, ["estimators", "tables", "defaults", "losses", "adaboost", "scale"]
        ),
    ],
)
def test_examples_fit_a_model(page):
    assert run_examples(page)["model"].n_estimators_ > 1


def test_the_optuna_search_prunes():
    study = run_examples("docs/training.md")["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(
            r"\]\(([\w/.]+\.md)(?:#([\w-]+))?\)", page.read_text("utf-8")
        ):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE
            )
            assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
