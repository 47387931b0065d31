"""One word means one thing."""

import ast
from collections import Counter
from pathlib import Path

import artisan_py


def test_no_two_classes_have_one_name():
    """A stored row also finds a class of ours by its name alone."""
    trees = [ast.parse(file.read_bytes()) for file in Path(artisan_py.__file__).parent.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert names["Job"] == 1
    assert [name for name, count in names.items() if count > 1] == []
