"""Values as JSON text that comes back with the same values and types, or is refused.

Whatever JSON has no exact form for is an object with its kind under "$": `{"$": "tuple", "value": [1, 2]}`.
"""

from artisan_py.payload.decoding import MODEL_MARK, decode, decode_arguments, decode_fields, references
from artisan_py.payload.describing import describe, has_secret, summarize
from artisan_py.payload.encoding import Refer, encode, encode_arguments, encode_fields, encode_if_small
from artisan_py.payload.imports import trust
from artisan_py.payload.names import (
    class_name,
    display_name,
    find_aliases_with,
    find_class,
    key_names,
    register_aliases,
)
from artisan_py.payload.twins import are_twins, canonical, simplest, with_first_names

__all__ = [
    "MODEL_MARK",
    "Refer",
    "are_twins",
    "canonical",
    "class_name",
    "decode",
    "decode_arguments",
    "decode_fields",
    "describe",
    "display_name",
    "encode",
    "encode_arguments",
    "encode_fields",
    "encode_if_small",
    "find_aliases_with",
    "find_class",
    "has_secret",
    "key_names",
    "references",
    "register_aliases",
    "simplest",
    "summarize",
    "trust",
    "with_first_names",
]
