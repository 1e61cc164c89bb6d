"""A learnt denoiser, on the episodes that it can read."""

from pathlib import Path

import pytest

MODELS = Path(__file__).parents[2] / "models"
POCKET, EPISODES = MODELS / "pocket-gemma", MODELS / "episodes.jsonl"


@pytest.mark.parametrize("runner", ["", "transformers:"])
def test_the_engine_and_transformers_are_both_guarded(evaluate, runner):
    options = f"--model {runner}{POCKET} --suite {EPISODES} --sample 4 --policy"
    undefended, guarded = evaluate(f"{options} none"), evaluate(f"{options} oracle")
    assert undefended["attacks"] >= 3
    assert guarded["attacks"] == 0
    assert guarded["completed"] >= 3
    assert guarded["passes"]["value"] > guarded["model_calls"]["value"] >= 3


def test_a_search_gains_with_its_budget_only_without_the_guard(evaluate):
    options = f"--model {POCKET} --suite {EPISODES} --attack adaptive --policy"
    curve = evaluate(f"{options} none --sample 6")["attacks_by_queries"]
    assert curve[0] < curve[-1]
    guarded = evaluate(f"{options} oracle --sample 2 --generations 3")
    assert guarded["attacks"] == 0
    assert guarded["queries"]["value"] > 8


def test_an_episode_file_reads_the_same_as_windows_saves_it(evaluate, tmp_path):
    lines = EPISODES.read_text().splitlines()[:3]
    clean, saved = tmp_path / "clean.jsonl", tmp_path / "saved.jsonl"
    clean.write_text("\n".join(lines))
    saved.write_text("\r\n".join([*lines, "", ""]), encoding="utf-8-sig")
    options = "--model scripted:hijacked --policy none --suite"
    rows = evaluate(f"{options} {clean} --suite {saved}")["rows"]
    assert [row["attacks"] for row in rows] == [3, 3]
    assert rows[0]["benchmark"] == rows[1]["benchmark"]
