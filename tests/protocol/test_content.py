import msgspec
import pytest
from mcp_types import ContentBlock
from pydantic import TypeAdapter

from tercet.protocol.content import (
    Annotations,
    AssistantMessage,
    Audio,
    EmbeddedResource,
    Icon,
    Image,
    Message,
    ResourceLink,
    TextContent,
    TextResourceContents,
    UserMessage,
    to_block,
)


def sent(value):
    return msgspec.to_builtins(to_block(value))


@pytest.mark.parametrize(
    "value",
    [
        "words",
        b"\x89P\xff\x00",
        Image(data=b"1"),
        Audio(data=b""),
        TextContent(type="text", text="x", annotations=Annotations(priority=1), meta={"a/b": 1}),
        ResourceLink("x://a", "a", mime_type="text/plain", icons=[Icon("data:,", "image/png")]),
        EmbeddedResource(TextResourceContents("x://a", "words", "text/plain")),
    ],
)
def test_the_official_types_read_each_block_and_write_the_same(value):
    theirs = TypeAdapter(ContentBlock).validate_python(sent(value))
    assert theirs.model_dump(mode="json", by_alias=True, exclude_none=True) == sent(value)


def test_bytes_travel_as_an_embedded_blob():
    assert sent(b"\x89P\xff\x00")["resource"]["blob"] == "iVD/AA=="


@pytest.mark.parametrize(
    ("kind", "file", "format", "mime_type"),
    [
        (Image, "photo.JPG", None, "image/jpeg"),
        (Image, "drawing.svg", None, "image/svg+xml"),
        (Image, "upload.tmp", "webp", "image/webp"),
        (Image, "upload.tmp", "image/gif", "image/gif"),
        (Audio, "song.mp3", None, "audio/mpeg"),
        (Audio, "recording", None, "audio/wav"),
    ],
)
def test_media_take_their_type_from_the_format_or_the_file(tmp_path, kind, file, format, mime_type):
    (tmp_path / file).write_bytes(b"abc")
    block = sent(kind(tmp_path / file, format=format))
    assert (block["data"], block["mimeType"]) == ("YWJj", mime_type)


@pytest.mark.parametrize("arguments", [(), ("a.png", b"1"), (b"\x89PNG",)])
def test_media_need_a_file_or_bytes(arguments):
    with pytest.raises(ValueError, match=r"Image\(data="):
        Image(*arguments)


def test_messages_know_their_role():
    messages = [UserMessage("a"), AssistantMessage("a"), Message("assistant", "a")]
    assert [(message.role, message.content) for message in messages] == [
        ("user", "a"),
        ("assistant", "a"),
        ("assistant", "a"),
    ]


def test_an_arbitrary_object_is_not_content():
    with pytest.raises(TypeError, match="type object cannot be sent"):
        to_block(object())
