"""Which events a listener's type hint names, however the hint is written."""

import ast
import functools
import inspect
import linecache
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ForwardRef, NewType, TypeVar, Union, get_args, get_origin

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.FORWARDREF}
else:
    _UNEVALUATED: dict[str, Any] = {}


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, **_UNEVALUATED).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return [inspect.Parameter("arguments", inspect.Parameter.VAR_POSITIONAL)]


def hinted_events(hint: object, function: Callable[..., Any], owner: type | None = None) -> list[type]:
    """The event classes in a hint of `function`, a method of `owner`. `Any` and built-in types name no event."""
    members = _members(hint, _Scope(_written_function(function), owner))
    return list(dict.fromkeys(member for member in members if _may_be_event(member)))


def is_union(hint: object) -> bool:
    return get_origin(hint) in (Union, types.UnionType)


def _may_be_event(member: type) -> bool:
    return member.__module__ != "builtins" and member not in (Any, inspect.Parameter.empty)


def _members(hint: Any, scope: "_Scope") -> Iterator[type]:
    origin = get_origin(hint)
    inner: tuple[object, ...] = ()
    if isinstance(hint, str):
        inner = (eval(hint.strip(), {}, scope),)
    elif isinstance(hint, ForwardRef):
        inner = (hint.__forward_arg__,)
    elif is_union(hint):
        inner = get_args(hint)
    elif origin is Annotated:
        inner = get_args(hint)[:1]
    elif origin is not None:
        inner = (origin,)
    elif isinstance(hint, type):
        yield hint
    elif isinstance(hint, TypeVar):
        inner = scope.type_arguments(hint) or hint.__constraints__ or (hint.__bound__,)
    elif isinstance(hint, NewType):
        inner = (hint.__supertype__,)
    elif isinstance(hint, types.ModuleType):
        raise TypeError(f"{hint.__name__} is a module, not a class")
    elif hasattr(hint, "__value__"):  # A `type` statement.
        inner = (hint.__value__,)
    for each in inner:
        yield from _members(each, scope)


def _written_function(function: Any) -> Any:
    """The function on which the hints were written, beneath decorators and partials."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial | functools.partialmethod):
        return _written_function(function.func)
    return getattr(function, "__func__", function)


class _Scope(dict[str, Any]):
    """The names that a type checker would see from a function's signature, each loaded only when asked for."""

    def __init__(self, function: Any, owner: type | None) -> None:
        self.function, self.owner = function, owner
        self.globals: dict[str, Any] = getattr(function, "__globals__", {})

    def __missing__(self, name: str) -> Any:
        for parameter in (*getattr(self.function, "__type_params__", ()), *getattr(self.owner, "__type_params__", ())):
            if parameter.__name__ == name:
                return parameter
        if isinstance(nested := getattr(self.owner, name, None), type):
            return nested
        if name in (enclosing := self._enclosing_locals()):
            return enclosing[name]
        guarded = _type_checking_statements("".join(linecache.getlines(self.globals.get("__file__") or "")))
        # These win over the module's own names, which may be stand-ins such as `else: NoteArchived = Any`.
        starred = [] if name in self.globals else guarded.get("*", [])
        for statement in guarded.get(name, starred):
            exec(compile(ast.Module([statement], []), self.globals["__file__"], "exec"), dict(self.globals), self)
        return self.get(name) if name in self else self.globals[name]

    def type_arguments(self, variable: object) -> tuple[object, ...]:
        """What the owner put in place of a type variable of one of its generic bases."""
        for cls in getattr(self.owner, "__mro__", ()):
            for base in vars(cls).get("__orig_bases__", ()):
                parameters = getattr(get_origin(base), "__parameters__", ())
                if get_origin(base) not in (typing.Generic, typing.Protocol) and variable in parameters:
                    argument = get_args(base)[parameters.index(variable)]
                    if isinstance(argument, ForwardRef):
                        return (eval(argument.__forward_arg__, {}, self._scope_of(cls)),)
                    if argument is not variable:
                        return (argument,)
        return ()

    def _scope_of(self, cls: type) -> "_Scope":
        return _Scope(types.SimpleNamespace(__globals__=vars(sys.modules[cls.__module__])), cls)

    def _enclosing_locals(self) -> dict[str, Any]:
        """The variables of the function in which this one was defined, while that is still running."""
        enclosing, nested, _ = getattr(self.function, "__qualname__", "").rpartition(".<locals>")
        frame = inspect.currentframe() if nested else None
        while frame and not (frame.f_code.co_qualname == enclosing and frame.f_globals is self.globals):
            frame = frame.f_back
        return frame.f_locals if frame else {}


@functools.lru_cache(maxsize=8)
def _type_checking_statements(source: str) -> dict[str, list[ast.stmt]]:
    """The statements under `if TYPE_CHECKING:`, by the name that each binds."""
    statements: dict[str, list[ast.stmt]] = {}
    for node in ast.walk(ast.parse(source)) if "TYPE_CHECKING" in source else ():
        if isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING":
            for name, statement in _bindings(node.body):
                statements.setdefault(name, []).append(statement)
    return statements


def _bindings(block: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    for statement in block:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            # One import per name, since its neighbours may exist only in stubs.
            for alias in statement.names:
                single = type(statement)(**{**vars(statement), "names": [alias]})
                yield alias.asname or alias.name.partition(".")[0], single
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield node.id, statement
