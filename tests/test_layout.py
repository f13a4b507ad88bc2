"""The source has no ring of imports, and no class name with two meanings."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.support.commands import REPOSITORY

PACKAGES = ("hiddenprobe", "stages", "pipeline")


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300


def test_each_class_has_a_name_of_its_own():
    files = [file for package in PACKAGES for file in (REPOSITORY / package).rglob("*.py")]
    names = Counter(name for file in files for name in re.findall(r"^class (\w+)", file.read_text(), re.M))
    assert len(names) > 300
    assert [name for name, count in names.items() if count > 1] == []
