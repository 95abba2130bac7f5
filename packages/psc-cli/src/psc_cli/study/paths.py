"""Makes the paths among a study's settings and options start from the study's file."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from psc_cli.plugin import OUR_PACKAGES
from psc_core import PscError, internal, plugins

_PLUGIN_KINDS = ("decoder", "autoencoder", "scorer", "reader")
_MODEL_KEY = re.compile(
    r"(^|_)(model|encoder|writer|adapter|tokenizer|checkpoint|weights)s?$|^against$"
)
_FOLDER_KEY = re.compile(r"(^|_)(path|file|folder|dir|directory|store)s?$")
_MODEL_FILES = ("config.json", "adapter_config.json", "modules.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class StudyFolder:
    """The folder of a study's file. A preset has none, and its settings stay as they are."""

    path: Path | None

    def locate(self, stage: str, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return a stage's table with its paths, and those among its options, spelt in full."""
        located = dict(table)
        if self.path is None:
            return located
        registration = plugins().find("stage", stage)
        settings = internal.flat_settings(registration.load())
        is_ours = registration.plugin in OUR_PACKAGES
        for key, value in table.items():
            name = key.replace("-", "_")
            setting = internal.find_setting(settings, key)
            if setting is None or setting.flag.choices:
                continue
            if name == "against" and is_ours:
                located[key] = self.locate_peer(value)
            elif setting.is_mapping:
                located[key] = self._locate_options(setting.checked(value), table)
            elif name == "model" and table.get("api_base"):
                continue  # It is a server's name for the model.
            elif _is_path_type(setting.hint) or _MODEL_KEY.search(name) or not is_ours:
                located[key] = self._locate_value(name, value, setting.hint)
        return located

    def locate_peer(self, against: Any) -> Any:
        """Return a value of `against`, spelt in full if it is the path of a model or a store."""
        if self.path is None or against == "none":
            return against
        return self._locate_value("against", against, str)

    def _locate_options(
        self, options: Mapping[str, Any], table: Mapping[str, Any], owner: str = ""
    ) -> dict[str, Any]:
        """Return options with their paths spelt in full, by the types that their plugins declare.

        An option's plugin is named in its key, or is `owner`, or is named in the stage's table.
        """
        located = {}
        for key, value in options.items():
            if isinstance(value, Mapping):
                located[key] = self._locate_options(value, table, owner=key)
                continue
            plugin, _, option = key.rpartition(".")
            name = option.replace("-", "_")
            parameters = _parameters(plugin or owner, table)
            if name == "model" and "api_base" in parameters:
                located[key] = value  # It is a server's name for the model.
            else:
                hint = parameters[name].annotation if name in parameters else str
                located[key] = self._locate_value(name, value, hint)
        return located

    def _locate_value(self, key: str, value: Any, hint: Any) -> Any:
        if isinstance(value, list):
            return [self._locate_value(key, item, hint) for item in value]
        if isinstance(value, str) and self.names_path(key, value, hint):
            return os.path.abspath(self.join(value))
        return value

    def join(self, value: str) -> Path:
        """Return the path that a value names, starting from this folder."""
        return Path(self.path or "", os.path.expanduser(value))

    def names_path(self, key: str, value: str, hint: Any = str) -> bool:
        """Return whether a value is a path, and not plain text or a name on the hub."""
        if not value or "://" in value or _is_choice(hint):
            return False
        is_model = bool(_MODEL_KEY.search(key))
        if _is_path_type(hint):
            may_be_on_hub = is_model and _HUB_NAME.fullmatch(value)
            if not may_be_on_hub or value.endswith(".safetensors"):
                return True
        if value.startswith(("./", "../", "~/")) or _exists_as_path(key, value, self.join(value)):
            return True
        if is_model and os.path.exists(value):
            raise PscError(
                f"{key} = {value!r} is in the working folder, but a study's paths start from its "
                f"file, in {self.path}. Write {os.path.relpath(value, self.path)!r}."
            )
        return False


def _exists_as_path(key: str, value: str, path: Path) -> bool:
    """Return whether a value names what exists at `path`.

    A bare word is not taken for a path merely because some folder has that name.
    """
    if os.path.isfile(path):
        return True
    if not os.path.isdir(path):
        return False
    if _MODEL_KEY.search(key) or _FOLDER_KEY.search(key) or "/" in value.lstrip("/"):
        return True
    return any((path / name).is_file() for name in _MODEL_FILES)


def _parameters(owner: str, table: Mapping[str, Any]) -> dict[str, inspect.Parameter]:
    """Return the options of the plugin `owner`, or else of every plugin that the table names."""
    parameters: dict[str, inspect.Parameter] = {}
    for kind in _PLUGIN_KINDS:
        names = [owner] if owner else _names_in(table, kind)
        for registration in plugins().of_kind(kind):
            if registration.name in names:
                parameters |= internal.option_parameters(kind, registration.name)
                if kind == "decoder" and internal.is_trained(kind, registration.name):
                    parameters |= internal.fit_parameters(registration.name)
    return parameters


def _names_in(table: Mapping[str, Any], kind: str) -> list[Any]:
    """Return the plugins of one kind that a stage's table names, as by `scorer` or `scorers`."""
    named = table.get(kind) or table.get(f"{kind}s") or []
    return named if isinstance(named, list) else [named]


def _types_in(hint: Any) -> Iterator[Any]:
    yield get_origin(hint) or hint
    for inner in get_args(hint):
        yield from _types_in(inner)


def _is_path_type(hint: Any) -> bool:
    return any(isinstance(part, type) and issubclass(part, os.PathLike) for part in _types_in(hint))


def _is_choice(hint: Any) -> bool:
    return any(part is Literal for part in _types_in(hint))
