"""A row that one version of a class stored, and another version rebuilds."""

import enum
import textwrap
from dataclasses import dataclass, make_dataclass

import pytest

from artisan_py import INJECTED, job
from artisan_py.errors import UnknownCodeError
from artisan_py.payload import class_name, decode, decode_fields, describe, encode, encode_fields

IMPORTS = """
import attrs, msgspec, pydantic, sqlmodel
from dataclasses import InitVar, dataclass, field
from typing import ClassVar, NamedTuple
"""
# Each kind of class with `number` alone. The lines after a `#` add `dry_run`, whose default is False.
FIELDS = "\n    number: int\n    #dry_run: bool = False"
KINDS = {
    "dataclass": "@dataclass\nclass Purge:" + FIELDS,
    "slots": "@dataclass(slots=True, frozen=True, kw_only=True)\nclass Purge:" + FIELDS,
    "attrs": "@attrs.frozen(cache_hash=True)\nclass Purge:" + FIELDS,
    "attrs with a dict": "@attrs.define(slots=False)\nclass Purge:" + FIELDS,
    "pydantic": "class Purge(pydantic.BaseModel):" + FIELDS,
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Purge:" + FIELDS,
    "SQLModel": "class Purge(sqlmodel.SQLModel):" + FIELDS,
    "msgspec": "class Purge(msgspec.Struct, frozen=True, cache_hash=True):" + FIELDS,
    "NamedTuple": "class Purge(NamedTuple):" + FIELDS,
    "InitVar": """
        @dataclass
        class Purge:
            number: int
            #dry_run: InitVar[bool] = False
            #def __post_init__(self, dry_run): self.mode = "dry" if dry_run else "real"
    """,
    "plain": """
        class Purge:
            def __init__(self, number): self.number = number
            #def __init__(self, number, dry_run=False): self.number, self.dry_run = number, dry_run
    """,
    "plain and private": """
        class Purge:
            def __init__(self, number): self.number = number
            #def __init__(self, number, dry_run=False): self.number, self.__dry_run = number, dry_run
            #dry_run = property(lambda self: self.__dry_run)
    """,
    "plain through its base": """
        class Base:
            def __init__(self, number): self.number = number
            #def __init__(self, number, dry_run=False): self.number, self.dry_run = number, dry_run
        class Purge(Base):
            def __init__(self, **more): super().__init__(**more)
    """,
}
kinds = pytest.mark.parametrize("kind", KINDS)


def declare(source):
    names = {"__name__": __name__}
    exec(IMPORTS + textwrap.dedent(source), names)
    return names["Purge"]


def versions(kind):
    return declare(KINDS[kind]), declare(KINDS[kind].replace("#", ""))


@kinds
def test_a_class_that_does_not_know_an_argument_refuses_the_row(kind):
    old, new = versions(kind)
    row = encode_fields(new(number=1, dry_run=True))
    assert decode_fields(new, row).number == describe(row)["number"] == 1
    assert "$" not in str(describe(row))
    with pytest.raises(UnknownCodeError, match=r"Purge\.dry_run.*removed_fields"):
        decode_fields(old, row)
    nested = encode([new(number=1, dry_run=True)]).replace(class_name(new), class_name(old))
    with pytest.raises(UnknownCodeError, match=r"Purge\.dry_run.*removed_fields"):
        decode(nested)


@kinds
def test_an_argument_that_was_dropped_on_purpose_is_left_out(kind):
    declared = 'removed_fields: ClassVar = ("dry_run",)' if "ydantic" in kind or kind == "SQLModel" else ""
    later = declare(textwrap.dedent(KINDS[kind]).rstrip() + "\n    " + (declared or 'removed_fields = ("dry_run",)'))
    rebuilt = decode_fields(later, encode_fields(versions(kind)[1](number=1, dry_run=True)))
    assert (rebuilt.number, hasattr(rebuilt, "dry_run")) == (1, False)


@kinds
def test_a_new_field_gets_its_default(kind):
    old, new = versions(kind)
    assert decode_fields(new, encode_fields(old(number=1))).dry_run is False


@pytest.mark.parametrize(
    ("kind", "added"),
    [
        ("slots", "tags: list = field(default_factory=lambda: [1])"),
        ("slots", "tags: list = field(init=False, default_factory=lambda: [1])"),
        ("attrs", "tags: list = attrs.Factory(lambda: [1])"),
        ("attrs", "tags: list = attrs.Factory(lambda self: [self.number], takes_self=True)"),
        ("attrs", "tags: list = attrs.field(init=False, factory=lambda: [1])"),
        ("attrs", "tags: list = attrs.field(default=(1,), converter=list)"),
        ("attrs", "tags: list = attrs.field(default=0, converter=attrs.Converter(lambda _, s: [1], takes_self=True))"),
        ("attrs with a dict", "_tags: list = attrs.Factory(lambda: [1])"),
        ("pydantic", "tags: list = [1]"),
        ("pydantic", "tags: list = pydantic.Field(default_factory=lambda data: [data['number']])"),
        ("pydantic", "_tags: list = pydantic.PrivateAttr(default_factory=lambda: [1])"),
        ("pydantic dataclass", "tags: list = pydantic.Field(default_factory=lambda: [1])"),
        ("SQLModel", "tags: list = sqlmodel.Field(default_factory=lambda: [1])"),
        ("msgspec", "tags: list = msgspec.field(default_factory=lambda: [1])"),
    ],
)
def test_a_new_field_gets_what_its_factory_makes(kind, added):
    row, name = encode_fields(declare(KINDS[kind])(number=1)), added.partition(":")[0]
    new = declare(f"{KINDS[kind]}\n    {added}")
    one, other = (getattr(decode_fields(new, row), name) for _ in range(2))
    assert one == other == [1] and one is not other


def test_a_new_parameter_is_not_taken_for_one_whose_name_it_ends_with():
    old = declare("class Purge:\n    def __init__(self, size): self.size = size")
    new = declare("class Purge:\n    def __init__(self, size, max_size=9): self.size, self.max_size = size, max_size")
    assert vars(decode_fields(new, encode_fields(old(1)))) == {"size": 1, "max_size": 9}


@pytest.mark.parametrize("kind", ["attrs", "msgspec"])
def test_a_cached_hash_does_not_travel(kind):
    value = declare(KINDS[kind])(number=1)
    row = encode(value)
    assert {value} == {decode(row)} and encode(value) == row


@pytest.mark.parametrize("said", ['removed_fields = ("old")', 'removed_fields: tuple = ("old",)'])
def test_removed_fields_is_read_as_people_write_it_and_is_inherited(said):
    base = declare(f"@dataclass(slots=True)\nclass Purge:\n    number: int\n    {said}")
    child = make_dataclass("Child", [], bases=(base,))
    assert decode_fields(child, '{"number":1,"old":{"$":"object","class":"gone:Gone","fields":{}}}').number == 1


def test_an_unknown_class_member_or_kind_and_a_required_field_are_for_other_code():
    colour = enum.Enum("Colour", "RED")

    @dataclass
    class Box:
        content: object

    for row, message in [
        ('{"content":{"$":"object","class":"app.new:Thing","fields":{}}}', r"app\.new:Thing.*removed_fields"),
        (encode_fields(Box(colour.RED)).replace("RED", "BLUE"), r"Colour\.BLUE"),
        ('{"content":{"$":"matrix","value":[]}}', "matrix"),
        ("{}", r"Box\.content"),
    ]:
        with pytest.raises(UnknownCodeError, match=message):
            decode_fields(Box, row)


def test_a_function_is_rebuilt_only_with_all_its_arguments():
    new = job(lambda number, dry_run=False, timeout=0: None)
    old = job(lambda number, dry_run=INJECTED: None)
    later = job(removed_fields=("dry_run", "timeout"))(lambda number: number)
    assert decode_fields(old.job_class, encode_fields(new.job(1))).number == 1
    for name in ("dry_run", "timeout"):
        row = encode_fields(new.job(1, **{name: 5}))
        with pytest.raises(UnknownCodeError, match=rf"<lambda>\.{name}.*removed_fields"):
            decode_fields(old.job_class, row)
        assert vars(decode_fields(later.job_class, row)) == {"number": 1}
    with pytest.raises(UnknownCodeError, match=r"no value for .*\.number"):
        decode_fields(new.job_class, "{}")


def test_an_argument_keeps_its_value_when_job_gains_a_member_of_its_name():
    function = job(lambda batch, batch_=0: (batch, batch_))
    assert decode_fields(function.job_class, '{"batch":1,"batch_":2}').handle() == (1, 2)


def test_an_option_that_is_set_on_a_functions_job_is_no_argument():
    function = job(lambda timeout=0: timeout)
    call = function.job()
    call.timeout = 5
    rebuilt = decode_fields(function.job_class, encode_fields(call))
    assert (rebuilt.timeout, rebuilt.handle()) == (5, 0)
