"""The `coda` command, which is the same program as the binary."""

import signal
import sys

from coda_guard._native import run_command


def main() -> int:
    # Python's own handler would only take note of Ctrl-C, to act on it when the command is over.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["coda", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
