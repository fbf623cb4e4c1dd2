"""What a trace or a report records of its commit and its machine."""

import json
import os
from importlib import metadata

import pytest

from n3check.core.environment import changes, describe, packages_in, provenance
from n3check.core.git import commit_of, git


@pytest.fixture
def code(tmp_path):
    """A committed source file."""
    git(tmp_path, "init", "-q")
    git(tmp_path, "config", "color.status", "always")
    (tmp_path / ".gitignore").write_text("ignored/\n")
    for name in ("fit.py", "other.py"):
        (tmp_path / name).touch()
    git(tmp_path, "add", "-A")
    author = ("-c", "user.name=hunter2", "-c", "user.email=hunter2@example.invalid")
    git(tmp_path, *author, "commit", "--no-gpg-sign", "-qm", "Start")
    return tmp_path / "fit.py"


def test_the_commit_is_dirty_once_a_tracked_file_changes(code):
    head = git(code.parent, "rev-parse", "HEAD")
    code.with_name("output.log").touch()
    assert commit_of(code) == (head, False)
    code.with_name("other.py").write_text("changed")
    assert commit_of(code) == commit_of(code.parent) == (head, True)


def test_a_new_file_is_dirty_even_if_git_is_told_not_to_show_it(code):
    git(code.parent, "config", "status.showUntrackedFiles", "no")
    (new := code.with_name("new.py")).touch()
    assert commit_of(new)[1] is True


@pytest.mark.parametrize("folder", ["ignored", "site-packages"])
def test_an_installed_file_has_not_the_commit_of_the_folder_around_it(code, folder):
    (code.parent / folder).mkdir()
    (installed := code.parent / folder / "fit.py").touch()
    assert commit_of(installed) == (None, None)


def test_without_git_no_commit_is_recorded(code, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert commit_of(code) == (None, None)


def test_asking_does_not_refresh_the_index(code):
    index = code.parent / ".git" / "index"
    os.utime(code, (1, 1))
    before = index.read_bytes()
    assert commit_of(code)[1] is False
    assert index.read_bytes() == before


def test_the_record_holds_the_commit_packages_and_settings_but_no_secret(code, monkeypatch):
    git(code.parent, "remote", "add", "origin", "https://me:hunter2@example.invalid/hunter2.git")
    for name in ("GITHUB_TOKEN", "TF_API_TOKEN", "KERAS_KEY", "PIP_INDEX_URL", "USER"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.chdir(code.parent)
    record = describe("tensorflow", "cpu", code=code)
    assert record["commit"] == record["working_commit"] == git(code.parent, "rev-parse", "HEAD")
    assert record["packages"]["keras"] == metadata.version("keras")
    assert record["settings"]["OMP_NUM_THREADS"] == "3"
    assert record["cpu"] and {"gpus", "driver"} <= set(record)
    assert "hunter2" not in json.dumps(record)
    assert str(code.parent) not in json.dumps(record)


def test_the_first_release_on_the_path_is_recorded(tmp_path):
    for folder in ("a/Ruamel.YAML-1.0.dist-info", "b/ruamel_yaml-2.0.dist-info"):
        (tmp_path / folder).mkdir(parents=True)
    assert packages_in(str(tmp_path / name) for name in "ab") == {"ruamel-yaml": "1.0"}


def test_changes_name_each_difference_and_put_numerical_packages_first():
    old = {"commit": "a", "cpu": "x", "settings": {}, "packages": {"attrs": "1", "keras": "3.3.3"}}
    new = {"commit": "b", "cpu": "x", "settings": {"tf32": True}, "packages": {"keras": "3.6.0"}}
    assert changes(old, new) == [
        "commit: a -> b",
        "tf32: none -> True",
        "keras: 3.3.3 -> 3.6.0",
        "attrs: 1 -> none",
    ]


def test_equal_records_differ_only_if_both_trees_were_dirty(code):
    stored = json.loads(json.dumps(provenance(code)))
    assert changes(stored, provenance(code)) == []
    code.write_text("changed")
    assert changes(stored, dirty := provenance(code)) == ["dirty: False -> True"]
    assert "uncommitted" in changes(dirty, dirty)[0]
