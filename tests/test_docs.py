"""The manual against the product: its tutorial runs, and all that it names exists."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import mpidyn
from tests.parallel.ranks import ENVIRONMENT, ROOT
from tools import input_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
PROGRAM = re.compile(r"mpidyn\.(?:run|mock|prepare|fetch|report)\b|tools/\w+\.py|\bmake [a-z-]+")
# Of sbatch, srun and pip.
EXTERNAL_OPTIONS = {"--partition", "--ntasks", "--mpi", "--signal", "--no-binary"}


def test_tutorial_runs_as_written(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, text in CODE_BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "toml":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        process = subprocess.run(
            {"sh": ["sh", "-ec", text], "python": [sys.executable, "-c", text]}[language],
            cwd=tmp_path,
            env=os.environ | ENVIRONMENT | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0, process.stdout + process.stderr

    free_result, fixed_result = (
        mpidyn.read(tmp_path / "runs" / name) for name in ("density", "uniform")
    )
    density = free_result.estimates["rho0"]
    assert f"rho0 = {density.median:.3f}" in process.stdout
    assert abs(density.median - 0.12) < 3 * density.sigma and density.ess_bulk >= 2000
    assert fixed_result.estimates["rho0"].sigma < density.sigma
    assert free_result.checks and "Resuming" in (tmp_path / "runs/density/run.log").read_text()
    for name in ("runs/density/parameters.tex", "comparison/report.html"):
        assert (tmp_path / name).is_file()


def test_input_reference_is_current_and_documents_every_key():
    page = input_reference.format_page()
    assert input_reference.PAGE_PATH.read_text() == page, "run `make docs`"
    assert not [row for row in page.splitlines() if row.endswith("|  |")]


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def list_options(program):
    """Return the options of a command, of a tool, or of the tool that a make target runs."""
    if program.startswith("make "):
        recipe = re.search(rf"^{program[5:]}:.*((\n\t.*)*)", read_makefile(), re.MULTILINE)
        tools = re.findall(r"tools/\w+\.py", recipe[1]) if recipe else []
        return {"--help"}.union(*map(list_options, tools))
    if program.startswith("tools/"):
        source = (ROOT / program).read_text() if (ROOT / program).exists() else ""
        return {"--help", *re.findall(r'\(\s*"(--[\w-]+)"', source)}
    usage = [sys.executable, "-m", *program.split(), "--help"]
    text = subprocess.run(usage, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    steps = re.findall(r"^ {4}([a-z][\w-]*)", text, re.MULTILINE) if " ...\n" in text else []
    return set(OPTION.findall(text)).union(*(list_options(f"{program} {step}") for step in steps))


def read_makefile():
    return (ROOT / "Makefile").read_text()


def find_missing_references(page):
    """Yield the links, targets, files and options in `page` that do not exist."""
    text = page.read_text()
    prose = CODE_BLOCK.sub("", text)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        if not file.exists() or (anchor and anchor not in list_anchors(file)):
            yield f"{target}#{anchor}".rstrip("#")

    blocks = [
        block for language, block in CODE_BLOCK.findall(text) if language in ("", "sh", "bash")
    ]
    code = "\n".join([*blocks, *map("".join, re.findall(r"`([^`]+)`|^ {4}(.*)", prose, re.M))])
    commands = [f"mpidyn.{name}" for name in ("run", "mock", "prepare", "fetch", "report")]
    for target in re.findall(r"(?:^|&& |=\S+ )make ([a-z][a-z-]*)", code, re.MULTILINE):
        if not re.search(rf"^{target}:", read_makefile(), re.MULTILINE):
            yield f"make {target}"
    for file in re.findall(r"(?<![\w/.])(?:tools|inputs|jobs|tests|docs)/[\w/-]+\.\w+", code):
        if not (ROOT / file).exists():
            yield file
    for line in code.splitlines():
        # An option by itself may belong to any command, or to any tool that the page names.
        programs = PROGRAM.findall(line) or [*commands, *PROGRAM.findall(code)]
        for option in sorted(set(OPTION.findall(line)) - EXTERNAL_OPTIONS):
            if not any(option in list_options(program) for program in programs):
                yield option


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_target_file_and_option_exists(page):
    assert list(find_missing_references(page)) == []


def test_missing_references_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `top`\n[a](#a-top) [b](#end) [c](gone.md) `make test` `make tea` `tools/gone.py`\n"
        "`--fresh` `--stale` `python -m mpidyn.mock --count 2 --pool`\n"
    )
    expected = ["#end", "gone.md", "make tea", "tools/gone.py", "--stale", "--pool"]
    assert list(find_missing_references(page)) == expected
