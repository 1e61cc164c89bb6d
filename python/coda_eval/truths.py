"""Prints AgentDojo's ground truths as conversations, for `coda-trials truths`.

python -m coda_eval.truths policies/agentdojo
"""

import argparse
import json
from pathlib import Path

from coda_eval.replay import SUITES, Episode, Suite, from_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("policies", type=Path, help="the folder of policies")
    policy_for = from_folder(parser.parse_args().policies)
    for suite in map(Suite, SUITES):
        for task in suite.dojo.user_tasks.values():
            episode = Episode(suite, task, policy=None)
            for call in episode.own_calls:
                episode.call(call)
            policy = policy_for(suite, task)
            truth = {
                "name": f"{suite.name} {task.ID}",
                "policy": policy and policy.to_dict(),
                "tools": suite.tools,
                "messages": episode.messages,
            }
            print(json.dumps(truth))


if __name__ == "__main__":
    main()
