"""One word means one thing."""

import re
from collections import Counter
from pathlib import Path

import artisan_py


def test_no_two_classes_have_one_name():
    """A stored row also finds a class of ours by its name alone."""
    source = "".join(file.read_text() for file in Path(artisan_py.__file__).parent.rglob("*.py"))
    names = Counter(re.findall(r"^ *class (\w+)[(:]", source, re.MULTILINE))
    assert names["Job"] == 1
    assert [name for name, count in names.items() if count > 1] == []
