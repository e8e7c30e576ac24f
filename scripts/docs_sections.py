"""A Griffe extension that adjusts two kinds of docstring section for the reference."""

from griffe import DocstringSectionAdmonition, DocstringSectionParameters, Extension, Function


class Sections(Extension):
    """Show an `Example:` as code, and do not call an option in `**options` required."""

    def on_object(self, *, obj, **_):
        for section in obj.docstring.parsed if obj.docstring else ():
            if isinstance(section, DocstringSectionAdmonition) and section.title == "Example":
                if "```" not in section.value.description:
                    section.value.description = f"```python\n{section.value.description}\n```"
            elif isinstance(section, DocstringSectionParameters) and isinstance(obj, Function):
                for parameter in section.value:
                    if parameter.name not in obj.parameters:
                        parameter.value = "..."
