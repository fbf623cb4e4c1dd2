"""The manual's examples run, its commands parse, and its links lead somewhere."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from in_process import n3check as run
from support import ROOT, problem_of, sides_of

import n3check
from n3check.cli import commands

PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}


def blocks(page, kinds):
    return re.findall(rf"^```(?:{kinds})\n(.*?)^```", PAGES[page], re.M | re.S)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_reference_is_what_the_code_gives():
    for page, text in runpy.run_path(ROOT / "scripts" / "reference.py")["pages"]().items():
        assert page.read_text() == text, "run scripts/reference.py"


@pytest.mark.parametrize("page", PAGES)
def test_links_and_commands(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    text = "".join(blocks(page, "sh|console")).replace("\\\n", "")
    for name, rest in re.findall(r"^(?:\$ )?n3check ([a-z]+) (.*)", text, re.M):
        known = {flag for own in commands.commands[name].params for flag in own.opts}
        words = shlex.split(rest.partition(" -- ")[0], comments=True)
        assert {w for w in words if re.fullmatch(r"--[\w-]+", w) and words[0] != "--"} <= known


@pytest.mark.keras
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_session_prints_what_the_page_shows(page):
    for code in blocks(page, "python"):
        Path(code.split()[1]).write_text(code)  # its first line names the file
    for session in blocks(page, "console"):
        line, _, shown = session.partition("\n")
        words = [sys.executable if word == "python" else word for word in shlex.split(line)]
        text = run(*words[2:]).text
        assert doctest.OutputChecker().check_output(f"...{shown}", text, doctest.ELLIPSIS), text


@pytest.mark.keras
@pytest.mark.parametrize("page", ["api", "keras-models", "loops", "runs"])
def test_the_python_of_a_page_runs(page):
    Path("page.py").write_text("\n".join(blocks(f"docs/{page}.md", "python")))
    names = runpy.run_path("page.py")
    assert "n3check" in names
    for name in filter(lambda name: name.startswith("test_"), names):
        names[name]()


@pytest.mark.keras
def test_the_check_that_a_contributor_is_shown_runs():
    Path("learns.py").write_text(*blocks("docs/contributing.md", "python"))
    result = runpy.run_path("learns.py")["run"](
        sides_of(problem_of("quick.yml", {"parameters.epochs": 1}))
    )
    assert (result.status, result.divergence.quantity) == ("fail", "validation loss")


@pytest.mark.keras
@pytest.mark.parametrize("name", n3check.__all__)
def test_a_public_name_has_an_example_that_runs(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(n3check, name), globs={})
    example.globs["n3check"] = n3check
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert results.attempted
    assert not results.failed
