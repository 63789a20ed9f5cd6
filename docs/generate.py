"""Write the reference pages that come from the code. `make docs` runs this."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
from docstring_parser import DocstringStyle, parse

import sightline
from sightline.cli.main import cli
from sightline.config.loader import Config
from sightline.config.validation import ConfigSection

DOCS_DIRECTORY = Path(__file__).parent
# Most commands have these, so the page's introduction describes them.
COMMON_OPTIONS = {"The configuration file.", "Print JSON."}
INTRODUCTIONS = {
    "commands.md": """# Commands

Run each as `sightline COMMAND`, whether or not a worker is running. All take `--config FILE`, by
default `./sightline.toml`, and those that print a report take `--json`. A command that fails prints
[an error](errors.md) and exits with a non-zero status.""",
    "settings.md": """# Settings

These are the tables of `sightline.toml`, apart from [the surfaces](declarations.md). In Python,
pass each as the dataclass of its name, as in `Sightline(url, surfaces, limits=Limits(…))`.""",
    "declarations.md": """# Declaration fields

These are the fields of a `[surface.NAME]` table, or of an `IndexDeclaration` in Python. An unknown
field is an error. Each section after the first is a nested table, such as `[surface.NAME.access]`.
To write your first one, see docs/how-to/declaring.md.""",
    "python.md": """# Python API

Import these names from `sightline`. It also exports the dataclasses of the
[settings](settings.md) and [declarations](declarations.md).""",
}


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or an empty string if there are no `rows`."""
    lines = [f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in rows]
    heading = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join([*heading, *lines]) if lines else ""


def format_link(match: re.Match[str]) -> str:
    """Return a Markdown link for a docstring's mention of a page, with its title or anchor."""
    path, anchor = match.groups("")
    title = (DOCS_DIRECTORY / path).read_text().partition("\n")[0].removeprefix("# ")
    relative_path = f"../{path}".removeprefix("../reference/")
    return f"[{anchor[1:].replace('-', ' ') or title}]({relative_path}{anchor})"


def render_command(name: str, command: Any, described: set[str]) -> Iterator[str]:
    """Yield the section of `command`. It only names the options that are in `described`."""
    usage, rows, repeated_options = [f"sightline {name}"], [], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            argument = parameter.name.upper() + "..." * (parameter.nargs < 0)
            usage.append(argument if parameter.required else f"[{argument}]")
        elif parameter.help not in COMMON_OPTIONS:
            flags = "/".join([*parameter.opts, *parameter.secondary_opts])
            option = flags if parameter.is_flag else f"{flags} {parameter.metavar or 'VALUE'}"
            meaning = parameter.help
            if not parameter.is_flag and parameter.default is not None:
                meaning += f" Default: `{parameter.default}`."
            if parameter.required:
                usage.append(option)
            if option + meaning in described:
                repeated_options.append(f"`{flags}`")
            else:
                described.add(option + meaning)
                rows.append((f"`{option}`", meaning))
    yield f"## {name}"
    if usage[1:]:
        yield f"`{' '.join(usage)}`"
    yield re.sub(r": (sightline .+|\[.+)", r": `\1`", inspect.cleandoc(command.help))
    yield format_table(("Option", "Meaning"), rows)
    if repeated_options:
        yield f"Also takes {', '.join(repeated_options)}."


def render_commands(group: Any, prefix: str, described: set[str]) -> Iterator[str]:
    """Yield a section for each command of `group`, and of the groups in it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from render_commands(command, f"{prefix}{name} ", described)
        else:
            yield from render_command(prefix + name, command, described)


def walk_annotation(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and every type that is nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from walk_annotation(argument)


def format_default(field: Field[Any]) -> str:
    """Return the default of `field` as TOML, or an empty string if it is unset or empty."""
    if field.default is MISSING:
        return "Required" if field.default_factory is MISSING else ""
    return "" if field.default in (None, (), "") else f"`{json.dumps(field.default)}`"


def render_section(name: str, section: Any) -> Iterator[str]:
    """Yield the fields of the config dataclass `section`, and then those of its nested tables.

    Raises:
        KeyError: The docstring of `section` does not describe one of its fields.
    """
    meanings = {
        parameter.arg_name: parameter.description
        for base in reversed(section.__mro__)
        for parameter in parse(base.__doc__, DocstringStyle.GOOGLE).params
    }
    annotations, rows, nested_sections = get_type_hints(section), [], {}
    for field in fields(section):
        types = list(walk_annotation(annotations[field.name]))
        if nested := next(filter(is_dataclass, types), None):
            nested_sections[field.name] = nested
        if nested or section is Config or field.name == "name":
            continue
        meaning = meanings[field.name]
        literals = [type_ for type_ in types if get_origin(type_) is Literal]
        choices = [f"`{choice}`" for literal in literals for choice in get_args(literal)]
        if not all(choice in meaning for choice in choices):
            meaning += f" Values: {', '.join(choices)}."
        rows.append((f"`{field.name}`", format_default(field), meaning))
    if rows:
        yield from (f"## {name}", parse(section.__doc__, DocstringStyle.GOOGLE).description)
        yield format_table(("Field", "Default", "Meaning"), rows)
    for field_name, nested in nested_sections.items():
        is_top_level = section in (Config, sightline.IndexDeclaration)
        yield from render_section(field_name if is_top_level else f"{name}.{field_name}", nested)


def render_callable(heading: str, name: str, value: Any) -> Iterator[str]:
    """Yield the signature and the docstring of a class, function or property."""
    docstring = parse(value.__doc__, DocstringStyle.GOOGLE)
    yield f"{heading} {name}"
    if callable(value):
        signature = inspect.signature(value)
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
            if parameter.name != "self"
        ]
        if is_dataclass(value):  # A result, which a caller reads and does not construct.
            parameters = [parameter.replace(default=parameter.empty) for parameter in parameters]
        if inspect.isclass(value) or signature.return_annotation is None:
            signature = signature.replace(return_annotation=signature.empty)
        text = re.sub(r"\b(\w+\.)+(?=[A-Z])", "", str(signature.replace(parameters=parameters)))
        yield f"`{'async ' * inspect.iscoroutinefunction(value)}{name}{text}`"
    yield docstring.description
    yield "\n".join(
        f"- `{parameter.arg_name}`: {' '.join(parameter.description.split())}"
        for parameter in docstring.params
    )
    for error in docstring.raises:
        yield f"Raises `{error.type_name}`: {error.description}"
    # The parser would remove the indentation of an example's nested lines.
    if example := value.__doc__.partition("Example:\n")[2]:
        yield f"```python\n{textwrap.dedent(example).strip()}\n```"


def render_python_api() -> Iterator[str]:
    """Yield a section for each export that is not a setting, and for each method of `Sightline`."""
    for name in sightline.__all__:
        value = getattr(sightline, name)
        if inspect.isclass(value) and issubclass(value, ConfigSection | Exception):
            continue
        yield from render_callable("##", name, value)
        for member in vars(value) if value is sightline.Sightline else ():
            if not member.startswith("_"):
                yield from render_callable("###", member, getattr(value, member))


def render_pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    bodies = {
        "commands.md": render_commands(typer.main.get_command(cli), "", set()),
        "settings.md": render_section("", Config),
        "declarations.md": render_section("surface", sightline.IndexDeclaration),
        "python.md": render_python_api(),
    }
    pages = {}
    for name, blocks in bodies.items():
        notice = "<!-- Generated from the code by `make docs`. Do not edit. -->"
        text = "\n\n".join(
            block.strip() for block in (INTRODUCTIONS[name], notice, *blocks) if block
        )
        text = re.sub(r"docs/([\w/-]+\.md)(#[\w-]+)?", format_link, text)
        pages[DOCS_DIRECTORY / "reference" / name] = text + "\n"
    return pages


if __name__ == "__main__":
    for page_path, page_text in render_pages().items():
        page_path.write_text(page_text)
