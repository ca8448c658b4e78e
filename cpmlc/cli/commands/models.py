"""``cpmlc models``."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

import cpmlc
from cpmlc.cli.declarations import Models
from cpmlc.cli.report import Report
from cpmlc.errors import InputError, suggestion
from cpmlc.files.output import whole_file


def ready_files() -> dict[str, str]:
    """The text of each ready file. A wheel has them in the package, and a checkout beside it."""
    package = Path(cpmlc.__file__).parent
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return {path.name: path.read_text("utf-8") for path in sorted(folder.glob("[!._]*.*"))}


def run(command: Models) -> Report:
    """List, print or copy the ready files."""
    names, copy, files = command.names or [], command.copy, ready_files()
    chosen = {name: files[name] for name in _found(names, files)}
    descriptions = {name: _description(name, text) for name, text in chosen.items()}
    facts: dict[str, object] = {"models": descriptions}
    printing = str(copy) == "-"
    if copy is not None and not printing:
        chosen |= {
            name: files[name] for text in chosen.values() for name in _rule_files(text, files)
        }
        write_files(copy, chosen)
        written = [copy / name for name in chosen]
        return Report([f"Wrote {path}." for path in written], facts | {"written": written})
    if names or printing:
        return Report([text.rstrip() for text in chosen.values()], facts | {"texts": chosen})
    width = max(map(len, chosen))
    lines = [f"{name:<{width}}  {about}" for name, about in descriptions.items()]
    return Report([*lines, "", "To copy them out: cpmlc models --copy FOLDER"], facts)


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Write texts into a folder, unless that would replace something else."""
    for name, text in texts.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise InputError(f"{folder / name} exists, and would be lost. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        with whole_file(folder / name) as file:
            file.write(text)


def _found(names: list[str], files: Mapping[str, str]) -> list[str]:
    known = {Path(file).stem: file for file in files} | {file: file for file in files}
    for name in names:
        if name not in known:
            raise InputError(f"There is no ready file {name!r}.{suggestion(name, known)}")
    return [known[name] for name in names] or list(files)


def _rule_files(text: str, files: Mapping[str, str]) -> list[str]:
    """The ready files that a model names, and cannot run without."""
    return [name for name in files if f'"{name}"' in text]


def _description(name: str, text: str) -> str:
    if name.endswith(".toml"):
        return tomllib.loads(text)["description"]
    return text.partition("\n")[0].lstrip("# ")
