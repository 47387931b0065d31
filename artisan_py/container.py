"""Builds objects, and fills in parameters, from their type hints."""

import inspect
import operator
import sys
import threading
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, Token
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

from artisan_py import hints, laravel
from artisan_py.errors import ResolutionError

T = TypeVar("T")
Recipe = Callable[[], Any]
Provider = Callable[[Mapping[str, object]], object]
Scope = Token[list[dict[object, object]] | None]

_EMPTY: Any = inspect.Parameter.empty
_PLANS_KEPT = 4096
# What this thread or task is building, outermost first. It also follows a factory's own calls to `make`.
# A link is emptied when its object is built, because a task that a constructor started keeps a copy of the chain.
_chain: ContextVar[tuple[list[object], ...]] = ContextVar("artisan_container_chain", default=())


@dataclass(frozen=True, slots=True, eq=False)
class _Parameter:
    name: str
    wanted: Any
    keys: tuple[Any, ...]
    """What a binding for it may be registered under: an alias in its hint, or the wanted type."""
    optional: bool
    default: object
    positional_only: bool
    hint_problem: str | None


@laravel.explained
class Container:
    def __init__(self) -> None:
        self._providers: dict[object, Provider] = {}
        self._plans: dict[tuple[object, type | None, int], tuple[_Parameter, ...]] = {}
        # How to repeat what has been resolved once, without the checks. A new binding discards them all.
        self._recipes: dict[object, Recipe] = {}
        self._scope: ContextVar[list[dict[object, object]] | None] = ContextVar("artisan_scope", default=None)
        self._outside_any_scope: list[dict[object, object]] = []
        self.instance(Container, self)
        self.instance(type(self), self)

    def bind(self, abstract: object, concrete: Callable[..., object] | None = None) -> None:
        """Build a new `concrete`, a class or a factory, whenever `abstract` is needed."""
        self._provide(abstract, self._builder(abstract, concrete))

    def singleton(self, abstract: object, concrete: Callable[..., object] | None = None) -> None:
        """Build it once, on first use."""
        build, lock = self._builder(abstract, concrete), threading.RLock()
        built: list[object] = []

        def provide(overrides: Mapping[str, object]) -> object:
            if overrides:
                return build(overrides)
            if not built:
                with lock:
                    if not built:
                        built.append(build(overrides))
            return built[0]

        self._provide(abstract, provide)

    def scoped(self, abstract: object, concrete: Callable[..., object] | None = None) -> None:
        """Build it once for each job."""
        build = self._builder(abstract, concrete)

        def provide(overrides: Mapping[str, object]) -> object:
            if overrides:
                return build(overrides)
            scope = self._scope.get()
            if scope is None:
                scope = self._outside_any_scope
            if not scope:
                scope.append({})
            instances = scope[0]
            return instances[build] if build in instances else instances.setdefault(build, build(overrides))

        self._provide(abstract, provide)

    def instance(self, abstract: object, obj: object) -> None:
        def provide(overrides: Mapping[str, object]) -> object:
            if overrides:
                raise _failure(f"{_name(abstract)} is bound to a finished object, which cannot take {min(overrides)}=.")
            return obj

        self._provide(abstract, provide)

    def bound(self, abstract: object) -> bool:
        return abstract in self._providers

    @contextmanager
    def undoing_changes(self) -> Iterator[None]:
        """For tests: undo a block's bindings."""
        providers = dict(self._providers)
        try:
            yield
        finally:
            self._providers, self._recipes = providers, {}

    def begin_scope(self) -> Scope:
        """Give this thread or task scoped instances of its own, until `end_scope`."""
        return self._scope.set([])

    def end_scope(self, token: Scope) -> None:
        self._scope.reset(token)

    # Callable rather than type[T], which mypy refuses for abstract classes and protocols.
    def make(self, abstract: Callable[..., T], /, **overrides: object) -> T:
        """An instance of `abstract`. `overrides` are arguments for its constructor."""
        recipes = self._recipes
        if not overrides and (recipe := recipes.get(abstract)):
            made: T = recipe()
            return made
        chain = _chain.get()
        link: list[object] = [abstract]
        token = _chain.set((*chain, link))
        try:
            if link in chain:
                raise _failure(f"{_name(abstract)} depends on itself.")
            provider = self._provider_of(abstract)
            made = typing.cast(T, provider(overrides) if provider else self._construct(abstract, overrides))
        finally:
            link.clear()
            _chain.reset(token)
        if not overrides:
            _keep(recipes, abstract, partial(provider, {}) if provider else self._recipe_of_class(abstract))
        return made

    def unit_of_work(self) -> AbstractContextManager[object]:
        """A block at whose end whatever was injected in it, and needs finishing, is finished."""
        return nullcontext()

    def call(self, function: Callable[..., T], /, *args: object, **overrides: object) -> T:
        """Call `function`, and inject the parameters that the arguments leave open."""
        plan = self._plan(function, len(args))
        keywords = self._fill(function, plan, overrides)
        if plan and plan[0].positional_only:
            args += tuple(keywords.pop(each.name, each.default) for each in plan if each.positional_only)
        return function(*args, **keywords)

    def parameters_for(self, function: Callable[..., object], skip: int = 0) -> dict[str, object]:
        """The keyword arguments to inject into `function`, after its first `skip` positional ones."""
        plan = self._plan(function, skip)
        return self._fill(function, plan, {}) if plan else {}

    def _provider_of(self, abstract: object) -> Provider | None:
        return self._providers.get(abstract)

    def _provide(self, abstract: object, provider: Provider) -> None:
        self._providers[abstract] = provider
        self._recipes = {}  # Not cleared: another thread may be about to keep one that is now out of date.

    def _builder(self, abstract: object, concrete: object) -> Provider:
        if concrete is None or concrete is abstract:
            return partial(self._construct, abstract)
        if isinstance(concrete, type):
            return lambda overrides: self.make(concrete, **overrides)
        if not callable(concrete):
            raise ResolutionError(
                f"{_name(abstract)} must be bound to a class or a factory. For a finished object, use instance()."
            )
        if inspect.iscoroutinefunction(concrete):
            raise ResolutionError(f"The factory for {_name(abstract)} is async, but the container cannot await it.")

        def run_factory(overrides: Mapping[str, object]) -> object:
            plan = self._plan(concrete, 0)
            takes_container = plan and plan[0].wanted is _EMPTY and plan[0].default is _EMPTY
            if takes_container and plan[0].name not in overrides and not plan[0].hint_problem:
                return self.call(concrete, self, **overrides)
            return self.call(concrete, **overrides)

        return run_factory

    def _construct(self, abstract: Any, overrides: Mapping[str, object]) -> object:
        cls = typing.get_origin(abstract) or abstract
        if not _is_buildable(cls):
            raise _failure(f"Target [{_name(abstract)}] is not instantiable. Bind it in a service provider.")
        return self.call(cls, **overrides)

    def _fill(self, owner: object, plan: tuple[_Parameter, ...], given: Mapping[str, object]) -> dict[str, object]:
        recipes = self._recipes
        if not given and (recipe := recipes.get(plan)):
            keywords: dict[str, object] = recipe()
            return keywords
        keywords = dict(given)
        chain = _chain.get()
        token = _chain.set(chain if any(chain) or not plan else ([_name(owner)],))
        try:
            for each in plan:
                if each.name in keywords:
                    continue
                if bound := [key for key in each.keys if self._provider_of(key)]:
                    keywords[each.name] = self.make(bound[0])
                elif each.default is _EMPTY:
                    keywords[each.name] = self._unbound(owner, each)
        finally:
            _chain.reset(token)
        if not given:
            _keep(recipes, plan, _calling(dict, self._recipes_of_parameters(plan)))
        return keywords

    def _recipe_of_class(self, abstract: Any) -> Recipe:
        cls = typing.get_origin(abstract) or abstract
        plan = self._plan(cls, 0)
        if any(each.positional_only or each.hint_problem for each in plan):
            return partial(self.call, cls)
        return _calling(cls, self._recipes_of_parameters(plan))

    def _recipes_of_parameters(self, plan: tuple[_Parameter, ...]) -> dict[str, Recipe]:
        """What `_fill` does for a plan that it has filled before."""
        recipes: dict[str, Recipe] = {}
        for each in plan:
            bound = [key for key in each.keys if self._provider_of(key)]
            if bound or each.default is _EMPTY:
                key = bound[0] if bound else each.wanted
                is_none = not bound and not _is_buildable(typing.get_origin(key) or key)
                recipes[each.name] = types.NoneType if is_none else self._recipes.get(key) or partial(self.make, key)
        return recipes

    def _unbound(self, owner: object, parameter: _Parameter) -> object:
        wanted = parameter.wanted
        cls = typing.get_origin(wanted) or wanted
        if parameter.optional and not _is_buildable(cls):
            return None
        if _is_class(cls) and not _is_standard(cls):
            return self.make(wanted)
        problem = parameter.hint_problem or (
            "it has no type hint. Add one, or a default"
            if wanted is _EMPTY
            else f"nothing is bound to {_name(wanted)}. Give it a default, or bind a factory in a service provider"
        )
        raise _failure(f"The parameter '{parameter.name}' of {_name(owner)} cannot be resolved: {problem}.")

    def _plan(self, function: Any, skip: int) -> tuple[_Parameter, ...]:
        owner = None
        if type(function) is types.MethodType:
            owner = function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
            function, skip = function.__func__, skip + 1
        try:
            return self._plans[function, owner, skip]
        except (KeyError, TypeError):
            plan = tuple(
                _read(each, function, owner)
                for position, each in enumerate(hints.parameters_of(function))
                if each.kind == each.KEYWORD_ONLY or (each.kind in hints.POSITIONAL and position >= skip)
            )
        # A hint that cannot be read now may be readable once its module has finished importing.
        if isinstance(function, type | types.FunctionType) and not any(each.hint_problem for each in plan):
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            self._plans[function, owner, skip] = plan
        return plan


def _calling(function: Callable[..., object], recipes: dict[str, Recipe]) -> Recipe:
    if len(recipes) == 1:  # The usual case, at half the cost.
        [(name, recipe)] = recipes.items()
        return lambda: function(**{name: recipe()})
    return (lambda: function(**{name: recipe() for name, recipe in recipes.items()})) if recipes else function


def _keep(recipes: dict[object, Recipe], key: object, recipe: Recipe) -> None:
    if len(recipes) >= _PLANS_KEPT:
        recipes.clear()
    recipes[key] = recipe


def _read(parameter: inspect.Parameter, function: Any, owner: type | None) -> _Parameter:
    try:
        accepted, problem = hints.types_of(parameter, function, owner), None
    except Exception as error:
        accepted, problem = [], f"its type hint {parameter.annotation!r} cannot be read ({error})"
    members = [each for each in accepted if each is not types.NoneType and not hints.is_alias(each)]
    wanted = reduce(operator.or_, members) if members else _EMPTY
    keys = (*filter(hints.is_alias, accepted), wanted)
    optional, positional_only = types.NoneType in accepted, parameter.kind == parameter.POSITIONAL_ONLY
    return _Parameter(parameter.name, wanted, keys, optional, parameter.default, positional_only, problem)


def _is_class(hint: object) -> bool:
    return isinstance(hint, type) and hint is not _EMPTY


def _is_standard(cls: type) -> bool:
    """An empty str, a Path(".") or a fresh Lock is never what a parameter meant."""
    home = sys.modules.get(cls.__module__)
    in_library = cls.__module__.partition(".")[0] in sys.stdlib_module_names
    return in_library and (getattr(home, cls.__name__, None) is cls or cls.__module__.startswith("_"))


def _is_buildable(cls: Any) -> bool:
    return _is_class(cls) and not (
        _is_standard(cls)
        or hints.is_abstract(cls)
        or issubclass(cls, str | int | float | bytes)
        or hasattr(cls, "__members__")
    )


def _name(target: object) -> str:
    if isinstance(target, str):
        return target
    named = isinstance(target, type) or inspect.isroutine(target)
    return str(getattr(target, "__qualname__", target)).rpartition("<locals>.")[2] if named else repr(target)


def _failure(message: str) -> ResolutionError:
    chain = [_name(each) for link in _chain.get() for each in link]
    return ResolutionError(f"{message} Needed by: {' -> '.join(chain)}." if len(chain) > 1 else message)
