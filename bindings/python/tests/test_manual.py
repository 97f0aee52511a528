"""The Python in the manual, run after the programs and the builds that its page shows."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    names: dict[str, object] = {}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if named := re.match(r"// (\w+\.tg)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        for arguments in re.findall(r"^\$ tg (build .*)", text, re.MULTILINE):
            subprocess.run([os.environ.get("TG", "tg"), *arguments.split()], check=True)
        if language == "python":
            exec(text, names)  # noqa: S102
