"""From a name as a person types it to a class, a module and its folders."""

import keyword
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from artisan_py.errors import ArtisanError

_MAX_LENGTH = 200


@dataclass(frozen=True)
class Name:
    folders: tuple[str, ...]
    class_name: str
    snake: str

    @classmethod
    def parse(cls, typed: str, within: Iterable[str]) -> "Name":
        """Read `Billing/InvoicePaid`. It may start with a path that it is `within`, such as `app/events`."""
        if len(typed) > _MAX_LENGTH:
            raise ArtisanError(f"A name may have at most {_MAX_LENGTH} characters.")
        # Python reads identifiers in this form, so an import would not find a file that is spelled otherwise.
        text = unicodedata.normalize("NFKC", typed).strip().removeprefix("\\").replace("\\", "/").removesuffix(".py")
        text = next((text[len(path) + 1 :] for path in within if text.lower().startswith(f"{path.lower()}/")), text)
        *folders, last = parts = [part.strip() for part in text.split("/")]
        for part in parts:
            if not part[:1].isalpha() or not re.sub("[- ]", "_", part).isidentifier():
                raise ArtisanError(
                    f"The name [{typed}] cannot be used: each part must start with a letter and hold only letters, "
                    "digits, - and _. Write it like NoteArchived or Billing/InvoicePaid."
                )
        name = cls(tuple(map(snake_case, folders)), pascal_case(last), snake_case(last))
        for word in (*name.folders, name.snake, name.class_name):
            if keyword.iskeyword(word):
                raise ArtisanError(f"The name [{word}] is reserved by Python. Choose another, or add a word to it.")
        return name


def snake_case(text: str) -> str:
    return "_".join(word.lower() for word in _words(text))


def pascal_case(text: str) -> str:
    """An acronym, as in `SendSMS`, keeps its capitals."""
    words = _words(text)
    if text.isupper() and re.search("[-_ ]", text):
        words = [word.lower() for word in words]
    return "".join(word[0].upper() + word[1:] for word in words)


def _words(text: str) -> list[str]:
    shape = "".join(
        "A" if letter.isupper() else "0" if letter.isdigit() else " " if letter in "-_ " else "a" for letter in text
    )
    # The plural of an acronym, as in `SyncURLs`, is one word.
    shape = re.sub("(?<=AA)a(?!a)", lambda match: "0" if text[match.start()] == "s" else "a", shape)
    return [text[match.start() : match.end()] for match in re.finditer("A+(?!a)[a0]*|A?[a0]+", shape)]
