from dataclasses import dataclass

import pydantic
import pytest

from artisan_py import Dispatchable, DispatchError


@dataclass(frozen=True, slots=True)
class Slotted(Dispatchable):
    condition: int


class Plain(Dispatchable):
    def __init__(self, condition):
        self.condition = condition


class Validated(pydantic.BaseModel, Dispatchable):
    condition: int


@pytest.mark.parametrize("cls", [Slotted, Plain, Validated])
def test_the_class_form_builds_the_event_and_the_instance_form_sends_it(events, cls):
    events.listen(cls, lambda event: event.condition)
    assert cls.dispatch(condition=1) == cls(condition=1).dispatch() == [1]
    assert cls.dispatch_if("yes", condition=2) == cls(condition=2).dispatch_unless([]) == [2]
    assert cls(condition=3).dispatch_if(0) is None


def test_nothing_is_built_unless_it_is_dispatched(events):
    class Costly(Dispatchable):
        def __init__(self):
            raise AssertionError("built")

    assert Costly.dispatch_if(False) is None
    assert Costly.dispatch_unless(True) is None


@pytest.mark.parametrize("cls", [Slotted, Plain, Validated])
def test_an_option_given_to_the_class_form_is_refused_with_the_right_call(events, cls):
    with pytest.raises(DispatchError, match=rf"{cls.__name__}\(\.\.\.\)\.dispatch\(session=\.\.\.\)"):
        cls.dispatch(condition=1, session=object())


def test_a_field_may_share_the_name_of_an_option(events):
    @dataclass
    class SignedIn(Dispatchable):
        session: str

    events.listen(SignedIn, lambda event: event.session)
    assert SignedIn.dispatch(session="abc") == ["abc"]
