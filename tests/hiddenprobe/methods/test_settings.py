"""What every method's settings declare."""

import subprocess
import sys

import pytest

from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ReadoutSettings
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.zoo.properties import ZooProperties


def description(settings_class, name):
    """Return a setting's description in the nearest class that has one."""
    fields = [getattr(base, "model_fields", {}).get(name) for base in settings_class.__mro__]
    return next((field.description for field in fields if field and field.description), "")


@pytest.mark.parametrize("settings_class", [*METHODS.values(), ReadoutSettings])
def test_every_setting_is_described_in_a_line(settings_class):
    for name in settings_class.model_fields:
        text = description(settings_class, name)
        assert text.endswith("."), name
        assert "\n" not in text, name


def test_settings_load_neither_pytorch_nor_ray():
    script = "import sys, hiddenprobe.methods.spec; assert not {'torch', 'ray'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("family", "is_read"), [("mlp", True), ("cnn", True), ("module", False)])
def test_mixed_shapes_are_padded_only_if_their_family_matches_tensors_up(family, is_read):
    reason = resolve_method("mlp", {}).settings.unsupported_reason(
        ZooProperties(family=family, uniform=False)
    )
    assert reason == (None if is_read else "models of several shapes")
