"""Runs the manual's programs. A comment after a `print` is what it has to show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = [
    pytest.param(source, id=f"{page}-{number}")
    for page in ("README.md", "docs/python.md")
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_program_prints_what_it_says(source):
    if "torch" in source:
        pytest.importorskip("torch")
    ran = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == re.findall(r"print\(.*  # (.*)", source) != []
