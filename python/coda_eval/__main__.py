"""The `coda-eval` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from coda_eval.options import parser

UNFINISHED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    is_report = argv[:1] == ["report"]
    args = _report_parser().parse_args(argv[1:]) if is_report else parser().parse_args(argv)
    if missing := [name for name in ("agentdojo", "tqdm") if find_spec(name) is None]:
        return _fail(f"{missing[0]} is missing: pip install 'coda-guard[eval]'", BAD_INPUT)
    from coda_eval.models import ModelError

    try:
        return _report(args) if is_report else _evaluate(args)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        return _fail(str(error), BAD_INPUT)
    except ModelError as error:
        return _fail(str(error), UNFINISHED)
    except KeyboardInterrupt:
        return _fail("interrupted; the same command resumes", INTERRUPTED)


def _evaluate(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    import coda_guard
    from coda_eval import journal, metrics, report, runner
    from coda_eval.plan import Plan

    store = journal.Journal(args.out)
    plan = Plan(args, store)
    args.out.mkdir(parents=True, exist_ok=True)
    progress, planned, is_whole = runner.Progress(), 0, False
    try:
        for replicas in plan.models():
            jobs = plan.jobs(replicas[0])
            planned += len(jobs)
            name = report.plain(replicas[0].name)
            with tqdm(total=len(jobs), desc=name, unit="case", disable=None) as bar:
                runner.run(jobs, replicas, args.jobs, store, progress, bar.update)
            del jobs
        is_whole = len(progress.records) == planned
    finally:
        store.close()
        records = list(progress.records)
        rows = metrics.rows(records)
        summary = {"version": journal.VERSION, "coda": coda_guard.__version__, "finished": is_whole}
        summary |= {**metrics.summarise(records), "rows": rows}
        if planned:
            journal.write_whole(args.out / "summary.json", json.dumps(summary, indent=2) + "\n")

    print(report.brief(rows))
    if not args.no_report:
        print(f"\nThe report is {report.write([args.out], args.out)}")
    if not is_whole:
        left = f"{planned - len(records)} of {planned} cases did not run, and are not scored"
        return _fail(f"{left}; the same command resumes. {progress.errors[-1]}", UNFINISHED)
    return 0


def _report(args: argparse.Namespace) -> int:
    from coda_eval import report

    print(report.write(args.folders, args.out or args.folders[0]))
    return 0


def _report_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="coda-eval report", description="Writes one report from the results of some runs."
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the first")
    return parser


def _fail(message: str, status: int) -> int:
    # A message may quote a server.
    safe = "".join(it if it.isprintable() or it == "\n" else ascii(it)[1:-1] for it in message)
    print(f"coda-eval: {safe}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
