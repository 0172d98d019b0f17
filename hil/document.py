"""YAML files as people write them: YAML 1.2 scalars, and errors that point at a line."""

from __future__ import annotations

import codecs
import math
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hil.errors import InputError, suggest

Key = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

_MAX_DEPTH = 32
_MAX_NODES = 1_000_000
_WORDS: dict[str, Any] = {
    spelling: value
    for word, value in {
        "null": None,
        "true": True,
        "false": False,
        ".inf": math.inf,
        "-.inf": -math.inf,
        ".nan": math.nan,
    }.items()
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_BASED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_REAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# "1,500" is left out: the comma may be a thousands separator.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))([eE][-+]?[0-9]+)?")


class Section(BaseModel):
    """A mapping in a user's file. A key that nobody reads is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            hint = str(cls.model_fields[key].annotation) if key in cls.model_fields else "bool"
            if (
                isinstance(value, bool)
                and "bool" not in hint
                and re.search(r"\b(float|int)\b", hint)
            ):
                raise ValueError(f"{key} must be a number, not {str(value).lower()}.")
        return data


def scalar(text: str) -> Any:
    """The value of an unquoted scalar under YAML 1.2, where `1e-3` is a number and `off` a word."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _BASED.fullmatch(text):
        return int(text, 0)
    if _REAL.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    return text


@dataclass
class Document:
    """A parsed file that remembers the line of each key."""

    source: str
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, what: str) -> Document:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"{path}: cannot read the {what}: {error.strerror}. Check the path."
            ) from None
        return cls.parse(_decode(content), str(path))

    @classmethod
    def parse(cls, text: str, source: str) -> Document:
        document = cls(source)
        # Editors and web pages leave tabs and no-break spaces, which YAML does not take for spaces.
        text = re.sub(r"[ \t]+(?=\r?$)", "", text.replace("\xa0", " "), flags=re.MULTILINE)
        try:
            root = yaml.compose(text, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            remedy = (
                "Indent with spaces, not tabs."
                if "\\t" in str(error.problem)
                else "Check the indentation, colons and brackets on this line and the one before."
            )
            raise InputError(
                f"{source}:{line}: not valid YAML: {error.problem}.\n{remedy}"
            ) from None
        except (yaml.YAMLError, RecursionError):
            raise InputError(f"{source}: this is not a YAML text file. Check the path.") from None
        document.data = None if root is None else document._value(root, ())
        return document

    def error(self, key: Key, message: str) -> InputError:
        """An error about `key`, on its line or on that of the nearest parent that was written."""
        known = key
        while known and known not in self.lines:
            known = known[:-1]
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        place = f"{self.source}:{self.lines.get(known, 1)}"
        return InputError(f"{place}: {name[1:]}: {message}" if key else f"{place}: {message}")

    def check_version(self, what: str, newest: int) -> None:
        if not isinstance(self.data, dict):
            raise self.error(
                (), f"a {what} is a mapping of keys to values, and this file has none."
            )
        version = self.data.get("version", 1)
        if str(version).removesuffix(".0") not in map(str, range(1, newest + 1)):
            raise self.error(
                ("version",),
                f"this release reads {what}s up to version {newest}, not {version!r}.\n"
                "Upgrade bdsim-hil, or correct the number.",
            )

    def validate(self, model: type[M], data: Any, at: Key = (), **context: Any) -> M:
        try:
            return model.model_validate(data, context=context)
        except ValidationError as error:
            problems = [self.error((*at, *key), text) for key, text in explain(error, model)]
            raise InputError("\n".join(map(str, problems))) from None

    def _value(self, node: yaml.Node, key: Key) -> Any:
        self.lines.setdefault(key, node.start_mark.line + 1)
        if len(key) > _MAX_DEPTH or len(self.lines) > _MAX_NODES:
            raise self.error(key[:1], "nested too deeply. Does an alias refer to itself?")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        return node.value if getattr(node, "style", None) else scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            line = name_node.start_mark.line + 1
            if not isinstance(name := name_node.value, str):
                raise InputError(f"{self.source}:{line}: a key must be a plain name.")
            first = self.lines.get((*key, name))
            self.lines[(*key, name)] = line
            if name in own:
                raise self.error(
                    (*key, name),
                    f"duplicate key, first given on line {first}.\nRemove one of them.",
                )
            value = self._value(value_node, (*key, name))
            if value is None and name[:1].isdigit() and node.flow_style:
                raise self.error(
                    key,
                    f'inside braces a comma ends the value, which leaves ",{name}" on its own.\n'
                    "Write numbers with a decimal point and no separators.",
                )
            if name == "<<" and isinstance(value, dict):
                merged |= value
            else:
                own[name] = value
        return merged | own


def explain(error: ValidationError, model: type[BaseModel]) -> list[tuple[Key, str]]:
    """Each of pydantic's complaints as a key, and a cause with its remedy."""
    found: dict[Key, str] = {}
    problems = error.errors(include_url=False)
    misspelt = {item["loc"][:-1] for item in problems if item["type"] == "extra_forbidden"}
    for item in problems:
        key, known = _follow(model, item["loc"])
        if item["type"] == "extra_forbidden":
            text = f"unknown key.\n{suggest(str(key[-1]), known, 'The keys here are')}"
        elif item["type"] == "missing":
            if item["loc"][:-1] in misspelt:
                continue
            meaning = known.get(str(key[-1])) or ""
            text = f'this key is missing.\nAdd "{key[-1]}". {meaning}'.rstrip()
        elif item["type"] == "value_error":
            text = str(item["ctx"]["error"])
        elif item["type"] in ("model_type", "dict_type"):
            text = f"must be a mapping such as {{key: value}}, not {item['input']!r:.60}."
        else:
            text = f"{item['msg'].replace('Input should', 'must')}, not {item['input']!r:.60}."
        found.setdefault(key, text)
    return list(found.items())


def _follow(model: type[BaseModel], loc: Sequence[str | int]) -> tuple[Key, Mapping[str, Any]]:
    """The user's part of `loc`, without union members' labels, and the keys beside its end."""
    key: list[str | int] = []
    known: dict[str, Any] = {}
    hint: Any = model
    for part in loc:
        while typing.get_origin(hint) is typing.Annotated:
            hint = typing.get_args(hint)[0]
        if typing.get_origin(hint) in (typing.Union, type(int | str)):
            members = [member for member in typing.get_args(hint) if member is not type(None)]
            if len(members) > 1:
                break
            hint = members[0]
        key.append(part)
        if isinstance(hint, type) and issubclass(hint, BaseModel):
            fields = {info.alias or name: info for name, info in hint.model_fields.items()}
            known = {name: info.description for name, info in fields.items()}
            hint = fields[part].annotation if part in fields else None
        else:
            arguments = [arg for arg in typing.get_args(hint) if arg is not Ellipsis]
            hint = arguments[-1] if arguments else None
    return tuple(key), known


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = None if isinstance(scalar(text), str) else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(data: Any) -> str:
    """Text that `Document.parse` reads back as `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)
