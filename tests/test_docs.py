"""The Python blocks of each page run, one after another, as a script in an empty folder."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def script_of(page):
    """Each line keeps its number, so that a traceback points into the page."""
    parts = re.split(r"(?<=```python)(.*?)(?=```)", page.read_text("utf-8"), flags=re.DOTALL)
    return "".join(
        textwrap.dedent(part) if index % 2 else "\n" * part.count("\n")
        for index, part in enumerate(parts)
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page).strip()], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / f"{page.name}.py"
    script.write_text(script_of(page), "utf-8")
    environment = {"KERAS_BACKEND": "jax"} | os.environ
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True)


def test_the_readme_has_an_example():
    assert "import fastrnn" in script_of(PAGES[0])
