"""The mapping that `Artisan.call` takes, as the words of a command line."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from artisan_py.console.catalog import UsageError


def plain(parameters: Mapping[str, object]) -> dict[str, list[str | bool]]:
    """The values of each key as text, or as True and False. None is left out."""
    if not isinstance(parameters, Mapping):
        raise UsageError(f'A command\'s parameters are a mapping such as {{"--force": True}}, not {parameters!r}.')
    found: dict[str, list[str | bool]] = {}
    for name, given in parameters.items():
        values = given if isinstance(given, list | tuple | set | frozenset | range) else [given]
        values = [_of_enum(name, value) if isinstance(value, Enum) else value for value in values if value is not None]
        if values:
            found[str(name)] = [value if isinstance(value, bool) else str(value) for value in values]
    return found


def as_words(parameters: Mapping[str, object], parser: Any = None, line: Sequence[str] = ()) -> list[str]:
    """`line` holds the words that already follow the name of the parser's command."""
    given, words, typed = plain(parameters), [], [word for word in line if not word.startswith("-")]
    while typed and typed[0] in getattr(parser, "commands", ()):
        parser = parser.commands[typed.pop(0)]
    declared = parser.params if parser else []
    options = {name: one for one in declared for name in one.opts if name.startswith("-")}
    for name in [name for name in given if name.startswith("-")]:
        for value in given.pop(name):
            words += _option(name, value, options.get(name))
    names = [one.name for one in declared if one not in options.values()]
    for name in given:
        if name not in names and (option := f"--{name.replace('_', '-')}") in options:
            raise UsageError(f'[{name}] is an option of this command. Give it as "{option}".')
    order = _in_order(list(given), names, bool(typed))
    arguments = [str(value) for name in order for value in given[name]]
    # After `--`, an argument that starts with a dash is still an argument.
    return [*words, "--", *arguments] if arguments else words


def _of_enum(name: str, member: Enum) -> object:
    from artisan_py.queue.options import queue_name

    return queue_name(member) if name in ("--queue", "queue", "queues") else member.value


def _option(name: str, value: str | bool, option: Any) -> list[str]:
    if value is False:
        return list(option.secondary_opts[:1]) if option else []
    if value is True and option and not (option.is_flag or option.count):
        raise UsageError(f"{name} takes a value, not True.")
    if value is not True and option and option.is_flag:
        raise UsageError(f"{name} takes True or False, not [{value}].")
    return [name] if value is True else [name, value]


def _in_order(keys: list[str], names: list[str], follows_others: bool) -> list[str]:
    """Keys that all name arguments go to those. Any others are taken as they come."""
    if not keys or not set(keys) <= set(names):
        return keys
    places = sorted(map(names.index, keys))
    needed = names[places[0] if follows_others else 0 : places[-1] + 1]
    if skipped := [name for name in needed if name not in keys]:
        raise UsageError(f"The argument [{needed[-1]}] cannot be given without [{skipped[0]}], which comes before it.")
    return needed
