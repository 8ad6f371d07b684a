import random

import pytest

from payload_processor.api.resources import files
from tests.llmd.parts import MODELS, replace_file


@pytest.fixture(autouse=True)
def seeded_and_quick(monkeypatch):
    random.seed(1)
    monkeypatch.setattr(files, "POLL_SECONDS", 0.002)


@pytest.fixture
def models_file(tmp_path):
    replace_file(tmp_path / "models.json", MODELS)
    return tmp_path / "models.json"
