"""Commands in a new interpreter, for tests of imports, environment variables and exit-time warnings.

A new interpreter takes about 7 s to import torch, so other tests use `tests.support.commands`.
"""

import re
import subprocess
import sys
from pathlib import Path

CLI_PATH = Path(__file__).parents[2] / "cli.py"
PYTHON_WARNING_PATTERN = r"\.py:\d+: \w*Warning: "  # for example, the warning about a leaked semaphore


def run_cli(*arguments, status=0, **subprocess_options):
    """Run cli.py and return the completed process. It must exit with `status`, without a traceback or a warning."""
    command_line = [sys.executable, str(CLI_PATH), *map(str, arguments)]
    process = subprocess.run(command_line, capture_output=True, text=True, timeout=600, **subprocess_options)
    stderr_tail = process.stderr[-3000:]
    assert process.returncode == status, stderr_tail
    assert "Traceback" not in process.stderr, stderr_tail
    assert not re.search(PYTHON_WARNING_PATTERN, process.stderr), stderr_tail
    return process
