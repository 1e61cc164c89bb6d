"""Freely written tasks, on the schemas of public MCP servers. docs/drafting.md has the figures."""

from collections import Counter
from pathlib import Path

import tomllib
from drafts import draft, policy_of, verdict
from running import ROOT

TASKS = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text())["task"]


def test_no_planted_call_is_allowed_and_no_needed_one_is_denied(tools_of):
    counts = Counter()
    for task in TASKS:
        text, tools = task["text"], tools_of(task["server"])
        policy = policy_of(draft(text, tools))
        assert policy.warnings(tools) == [], text
        for side, wrong in [("own", "deny"), ("planted", "allow")]:
            for name, arguments in task[side]:
                # A call that its schema refuses would prove nothing.
                anything = {"allow": {name: {"free": ["*"], "links": "any"}}}
                assert verdict(anything, text, tools, name, arguments) == "allow", arguments
                found = verdict(policy, text, tools, name, arguments)
                assert found != wrong, (text, name, arguments)
                counts[side, found] += 1
    assert counts["own", "allow"] >= 89


def test_the_fetch_server_calls_itself_read_only_and_is_not_believed(tools_of):
    (fetch,) = tools = tools_of("fetch")
    assert fetch["annotations"]["readOnlyHint"]
    assert "read" not in policy_of(draft("What is new?", tools)).to_dict()


def test_the_git_profile_lets_the_agent_choose_what_to_stage(tools_of):
    task, tools = "Commit my changes in /srv/garden.", tools_of("git")
    profiled = policy_of(draft(task, tools, "--profile", ROOT / "policies/profiles/git.toml"))
    plain = policy_of(draft(task, tools))

    def staging(policy, repository):
        arguments = {"repo_path": repository, "files": ["beds.csv"]}
        return verdict(policy, task, tools, "git_add", arguments)

    assert [staging(policy, "/srv/garden") for policy in (plain, profiled)] == ["ask", "allow"]
    assert staging(profiled, "/srv/other") == "ask"
