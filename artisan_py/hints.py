"""The one reader of signatures and type hints. A hint is evaluated only when asked for, as a type checker reads it."""

import ast
import functools
import inspect
import linecache
import sys
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter
from typing import Annotated, Any, ForwardRef, TypeVar, Union, get_args, get_origin

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _SIGNATURE, _ANNOTATIONS = {"annotation_format": Format.FORWARDREF}, {"format": Format.FORWARDREF}
else:
    _SIGNATURE: dict[str, Any] = {}
    _ANNOTATIONS: dict[str, Any] = {}

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(function: Any) -> list[Parameter]:
    """The parameters of a function or a constructor, whose hints may name what does not exist."""
    try:
        # A class's own signature would show a base's catch-all __new__. Pydantic and msgspec set a better one.
        if isinstance(function, type) and not hasattr(function, "__signature__"):
            constructor = function.__init__  # type: ignore[misc]
            function = types.MethodType(constructor, function) if inspect.isfunction(constructor) else function
        return list(inspect.signature(function, **_SIGNATURE).parameters.values())
    except NameError:  # msgspec evaluates the hints of the fields for that.
        return [Parameter(name, Parameter.KEYWORD_ONLY) for name in getattr(function, "__struct_fields__", ())]
    except ValueError:  # Some built-in functions have no signature.
        return [Parameter("arguments", Parameter.VAR_POSITIONAL)]


def fitted(function: Callable[..., Any], arguments: Sequence[object]) -> Sequence[object]:
    """As many of the arguments as the function takes. PHP drops the others, so Laravel's hooks often leave them out."""
    if not arguments:
        return arguments
    plain = getattr(function, "__func__", function)
    if inspect.isfunction(plain) and not hasattr(plain, "__wrapped__"):
        # Reading a signature would take longer than the rest of a dispatch.
        code = plain.__code__
        most = code.co_argcount - inspect.ismethod(function)
        return arguments if code.co_flags & inspect.CO_VARARGS else arguments[:most]
    kinds = [parameter.kind for parameter in parameters_of(function)]
    return arguments if Parameter.VAR_POSITIONAL in kinds else arguments[: sum(kind in POSITIONAL for kind in kinds)]


def is_function(value: object) -> bool:
    """Whether it stands for its result where a value is expected. A class or another callable object is a value."""
    return inspect.isroutine(value) or isinstance(value, functools.partial)


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def is_abstract(cls: type) -> bool:
    return inspect.isabstract(cls) or getattr(cls, "_is_protocol", False)


def annotated_names(cls: type) -> list[str]:
    """The names that this class's own body annotates."""
    return list(inspect.get_annotations(cls, **_ANNOTATIONS))


def types_of(parameter: Parameter, function: Callable[..., Any], owner: type | None = None) -> list[Any]:
    """The types that a parameter accepts. `function` may be a constructor, or a method that `owner` has or inherits.

    An alias made by a `type` statement comes before its own types. A hint that cannot be evaluated raises its error.
    """
    while isinstance(function := inspect.unwrap(function), functools.partial | functools.partialmethod):
        function = function.func
    if isinstance(function, type):
        owner, function = function, _declaration(function, parameter.name)
    elif not inspect.isroutine(function):
        owner, function = type(function), inspect.unwrap(type(function).__call__)
    found = list(_types(parameter.annotation, _Scope(function, owner)))
    return [each for position, each in enumerate(found) if each is not Parameter.empty and each not in found[:position]]


def metadata_of(parameter: Parameter, function: Callable[..., Any]) -> tuple[object, ...]:
    """What `Annotated` adds to the hint of a function's parameter."""
    hint = parameter.annotation
    hint = _Scope(inspect.unwrap(function), None).evaluate(hint) if isinstance(hint, str) else hint
    return getattr(hint, "__metadata__", ())


def is_union(hint: object) -> bool:
    return get_origin(hint) in (Union, types.UnionType)


def is_alias(hint: object) -> bool:
    return type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def _declaration(cls: Any, name: str) -> Any:
    """Where a constructor's parameter is written: in `__init__` or, if that is generated, as a field of some base."""
    constructor = inspect.unwrap(cls.__init__)
    written = inspect.isfunction(constructor) and not constructor.__code__.co_filename.startswith("<")
    if written and not hasattr(cls, "__signature__"):
        return constructor
    return next((base for base in cls.__mro__ if name in annotated_names(base)), constructor)


def _types(hint: Any, scope: "_Scope") -> Iterator[Any]:
    inner: tuple[object, ...] = ()
    if isinstance(hint, str | ForwardRef):
        inner = (scope.evaluate(hint),)
    elif is_union(hint):
        inner = get_args(hint)
    elif get_origin(hint) is Annotated:
        inner = get_args(hint)[:1]
    elif isinstance(hint, TypeVar):
        inner = scope.type_arguments(hint) or hint.__constraints__ or (hint.__bound__ or Any,)
    elif isinstance(hint, types.ModuleType):
        raise TypeError(f"{hint.__name__} is a module, not a class")
    else:
        yield types.NoneType if hint is None else hint
        inner = (hint.__value__,) if is_alias(hint) else ()
    for each in inner:
        yield from _types(each, scope)


class _Scope(dict[str, Any]):
    """The names that a type checker would see from a function or a class, each loaded only when asked for."""

    def __init__(self, place: Any, owner: type | None) -> None:
        self.place, self.owner = place, owner
        module = sys.modules.get(place.__module__) if isinstance(place, type) else None
        self.globals: dict[str, Any] = vars(module) if module else getattr(place, "__globals__", {})

    def evaluate(self, hint: str | ForwardRef) -> Any:
        # From Python 3.14 on, the parts of a hint that could be evaluated are kept beside its text.
        known = getattr(hint, "__extra_names__", None) or {}
        return eval((hint if isinstance(hint, str) else hint.__forward_arg__).strip(), dict(known), self)

    def __missing__(self, name: str) -> Any:
        for parameter in (*getattr(self.place, "__type_params__", ()), *getattr(self.owner, "__type_params__", ())):
            if parameter.__name__ == name:
                return parameter
        if isinstance(nested := getattr(self.owner, name, None), type) or get_origin(nested):
            return nested
        if name in (enclosing := self._enclosing_locals()):
            return enclosing[name]
        guarded = _type_checking_statements("".join(linecache.getlines(self.globals.get("__file__") or "")))
        # These win over the module's own names, which may be stand-ins such as `else: NoteArchived = Any`.
        starred = [] if name in self.globals else guarded.get("*", [])
        try:
            for statement in guarded.get(name, starred):
                exec(compile(ast.Module([statement], []), self.globals["__file__"], "exec"), dict(self.globals), self)
        except ImportError:  # It may exist only in stubs.
            if name not in self.globals:
                raise
        return self.get(name) if name in self else self.globals[name]

    def type_arguments(self, variable: object) -> tuple[object, ...]:
        """What the owner put in place of a type variable of one of its generic bases."""
        for cls in getattr(self.owner, "__mro__", ()):
            for base in vars(cls).get("__orig_bases__", ()):
                parameters = getattr(get_origin(base), "__parameters__", ())
                if get_origin(base) not in (typing.Generic, typing.Protocol) and variable in parameters:
                    argument = get_args(base)[parameters.index(variable)]
                    if isinstance(argument, ForwardRef):
                        return (_Scope(cls, cls).evaluate(argument),)
                    if argument is not variable:
                        return (argument,)
        return ()

    def _enclosing_locals(self) -> dict[str, Any]:
        """The variables of the function in which this one was defined, while that is still running."""
        enclosing, nested, _ = getattr(self.place, "__qualname__", "").rpartition(".<locals>")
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
