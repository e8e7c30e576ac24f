"""MkDocs hooks that add the home page, the navigation and the generated reference.

The pages in `docs/` are written to be read as plain Markdown too, so they link to files of the
repository. These hooks make such links work on the site. A warning fails the build.
"""

import logging
import re
from importlib import import_module
from pathlib import Path

import click
from mkdocs.structure.files import File

from handrail._cli.main import cli

ROOT = Path(__file__).resolve().parent.parent
COMMANDS_PAGE = "reference/commands.md"
LINK_OUT_OF_DOCS = re.compile(r"\[([^\]]*)\]\(\.\./([^)#]*)[^)]*\)")
log = logging.getLogger("mkdocs.hooks")


def home_page():
    """Return the README, with its links made relative to `docs/`."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    return re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")


def module_pages():
    """Return the page of each module that `docs/reference.md` lists, by the module's name."""
    listing = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = re.findall(r"^\| `(handrail[\w.]*)` \|", listing, re.MULTILINE)
    return {name: f"reference/{name}.md" for name in names}


def module_reference(name):
    """Return a page that has mkdocstrings describe each public name of a module."""
    module = import_module(name)
    entries = [f"::: {name}.{each}" for each in sorted(module.__all__, key=str.lower)]
    return "\n\n".join([f"# {name}", module.__doc__.partition("\n\n")[0], *entries])


def command_help(command, name, parent=None):
    """Yield a section with the help of a command, and one for each of its subcommands."""
    context = click.Context(command, parent, name, terminal_width=88, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from command_help(command.get_command(context, each), each, context)


def on_config(config):
    """Make the navigation from the README's "Manual", with one section for each of its tables."""
    config.nav = [{"Home": "index.md"}]
    for section in home_page().partition("\n## Manual\n")[2].split("\n### ")[1:]:
        links = re.findall(r"\[([^\]]+)\]\(([\w-]+\.md)\)", section)
        config.nav.append({section.partition("\n")[0]: [{title: page} for title, page in links]})
    generated = [{name: page} for name, page in module_pages().items()]
    config.nav.append({"API and commands": [*generated, {"Commands": COMMANDS_PAGE}]})


def on_files(files, config):
    """Add the generated pages, and a text copy of each linked file outside `docs/`."""
    pages = {page: module_reference(name) for name, page in module_pages().items()}
    pages["index.md"] = home_page()
    pages[COMMANDS_PAGE] = "\n\n".join(["# Commands", *command_help(cli, "handrail")])
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))

    texts = "\n".join(page.content_string for page in files.documentation_pages())
    for path in {path for _, path in LINK_OUT_OF_DOCS.findall(texts)}:
        if (ROOT / path).is_file():
            files.append(File.generated(config, f"files/{path}.txt", abs_src_path=str(ROOT / path)))
        elif not (ROOT / path).is_dir():
            log.warning("A page links to %s, which does not exist.", path)


def on_page_markdown(markdown, page, **_):
    """Point links at the site's own copies, and undo an escape that only GitHub needs."""

    def relink(link):
        text, path = link.groups()
        return f"[{text}](files/{path}.txt)" if (ROOT / path).is_file() else text

    def unescape_pipes(row):
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    if page.file.src_uri == "reference.md":
        for name, target in module_pages().items():
            markdown = markdown.replace(f"| `{name}` |", f"| [`{name}`]({target}) |")
        markdown = markdown.replace(
            "`handrail COMMAND --help`", f"[`handrail COMMAND --help`]({COMMANDS_PAGE})"
        )
    markdown = re.sub(r"^\|.*", unescape_pipes, markdown, flags=re.MULTILINE)
    return LINK_OUT_OF_DOCS.sub(relink, markdown)
