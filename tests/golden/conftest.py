import sqlite3
import sys
from contextlib import closing

import pytest

from tests.golden.releases import RECORDED_AT, RELEASES, unpack


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def old_project(release, tmp_path, monkeypatch):
    """The current folder, with a release's experiments, their inputs and their finished root."""
    unpack(release / "project.tar.xz", tmp_path)
    with closing(sqlite3.connect(tmp_path / "runs/mlflow.db")) as store, store:
        for table, column in [
            ("experiments", "artifact_location"),
            ("runs", "artifact_uri"),
            ("logged_models", "artifact_location"),
        ]:
            store.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (str(RECORDED_AT), str(tmp_path))
            )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # MLflow adds a model's code to it
    yield tmp_path
    sys.modules.pop("golden_code", None)
