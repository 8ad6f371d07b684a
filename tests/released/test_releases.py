"""What a release promised still holds. Each folder here is copied from its commit, and never changes."""

import hashlib
import os
import subprocess
import sys
import tomllib

import pytest

from tests.released.surface import RELEASES, broken, released, surface
from tests.support import ROOT

CHECKSUMS = {"d3621d3": "ead31edde777b13c7da15fe399b374dfb406c9843c828fc05ac8c614427cf60e"}
by_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def checksum(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    named = (f"{file.relative_to(folder)}\0".encode() + file.read_bytes() for file in files)
    return hashlib.sha256(b"\0".join(named)).hexdigest()


@pytest.fixture(scope="module")
def current():
    return set(surface())


def test_no_release_was_edited_or_removed():
    assert {release.name: checksum(release) for release in RELEASES} == CHECKSUMS


def test_every_released_name_still_works(current):
    assert broken(released(), current) == []


def test_the_public_surface_is_the_pinned_one(current):
    pinned = set((ROOT / "tests/public_surface.txt").read_text().splitlines())
    assert sorted(released() - pinned) == [], "released lines stay in the file"
    assert broken(pinned, current) == [], "these are public, and must keep working"
    assert sorted(current - pinned) == [], "these would be public for good; if that is meant, run `make surface`"


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("f(a, b=…, d=…, *, c=…, e=…)", False),
        ("f(a=…, b=…, c=…)", False),
        ("g(a, b=…, *, c=…)", True),
        ("f(a, d=…, b=…, *, c=…)", True),
        ("f(x, b=…, *, c=…)", True),
        ("f(a, b, *, c=…)", True),
        ("f(a, *, b=…, c=…)", True),
        ("f(a, /, b=…, *, c=…)", True),
        ("f(a, b=…)", True),
        ("f(a, b=…, *, c=…, d)", True),
    ],
)
def test_which_changes_of_a_function_break_its_callers(now, breaks):
    assert bool(broken(["python f(a, b=…, *, c=…)"], [f"python {now}"])) == breaks


def test_a_changed_default_breaks_a_config():
    assert broken(["plugin p size default 1"], ["plugin p size default 2"]) == ["plugin p size default 1"]


@by_release
def test_its_examples_pass_their_cases(release, tmp_path):
    """With the example plugin as it was released, which hides the one that is installed."""
    plugin = release / "examples/custom-plugin"
    project = tomllib.loads((plugin / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / f"{project['name'].replace('-', '_')}-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0\n")
    types = [f"{name} = {path}" for name, path in project["entry-points"]["payload_processor.plugins"].items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[payload_processor.plugins]", *types]))
    result = subprocess.run(
        [sys.executable, "-m", "payload_processor", "test", release / "examples"],
        env={**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{plugin / 'src'}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(str(cases) in result.stdout for cases in release.glob("examples/*/cases.yaml"))
