"""One block of each kind of content."""

from mcp import types

TEXT = types.TextContent(text="Some text.")
IMAGE = types.ImageContent(data="iVBORw0KGgo=", mime_type="image/png")
AUDIO = types.AudioContent(data="UklGRg==", mime_type="audio/wav")
RESOURCE = types.EmbeddedResource(
    resource=types.TextResourceContents(uri="test://note", mime_type="text/plain", text="A note.")
)
